//! Other systems: the network is judged by addresses alone, and nothing tells of cost or users.

pub(crate) fn has_network() -> bool {
    let Ok(interfaces) = netwatcher::list_interfaces() else { return true };
    interfaces.values().any(|interface| {
        interface.ipv4_ips().any(|ip| !ip.is_loopback() && !ip.is_link_local())
            || interface.ipv6_ips().any(|ip| !ip.is_loopback() && !ip.is_unicast_link_local())
    })
}

pub(crate) fn is_metered() -> bool {
    false
}

pub(crate) fn is_idle() -> bool {
    true
}

pub(crate) fn prevent_sleep() -> std::io::Result<()> {
    Err(std::io::ErrorKind::Unsupported.into())
}
