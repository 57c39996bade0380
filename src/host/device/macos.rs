//! macOS: the interfaces that have a gateway, and the time since the last key or click.

use netdev::Interface;
use netdev::interface::types::InterfaceType;

const IDLE_SECONDS: f64 = 300.0;

fn connected() -> impl Iterator<Item = Interface> {
    netdev::get_interfaces().into_iter().filter(|interface| {
        let has_address = interface.ipv4.iter().any(|net| !net.addr().is_link_local())
            || interface.ipv6.iter().any(|net| !net.addr().is_unicast_link_local());
        has_address && interface.is_running() && !interface.is_loopback()
    })
}

pub(crate) fn has_network() -> bool {
    // Tunnels and bridges for virtual machines stay up when the real link is down.
    connected()
        .any(|it| it.gateway.is_some() || !(it.is_tun() || it.if_type == InterfaceType::Bridge))
}

pub(crate) fn is_metered() -> bool {
    connected().find(|interface| interface.default).is_some_and(|interface| {
        use InterfaceType::{Ppp, Wwan, Wwanpp, Wwanpp2};
        matches!(interface.if_type, Ppp | Wwan | Wwanpp | Wwanpp2)
    })
}

#[allow(unsafe_code, reason = "one call into CoreGraphics")]
pub(crate) fn is_idle() -> bool {
    const HID_SYSTEM_STATE: i32 = 1;
    const ANY_INPUT_EVENT: u32 = u32::MAX;

    #[link(name = "CoreGraphics", kind = "framework")]
    // SAFETY: this is its signature in CGEventSource.h, and it takes only numbers.
    unsafe extern "C" {
        safe fn CGEventSourceSecondsSinceLastEventType(state: i32, event_type: u32) -> f64;
    }

    CGEventSourceSecondsSinceLastEventType(HID_SYSTEM_STATE, ANY_INPUT_EVENT) >= IDLE_SECONDS
}
