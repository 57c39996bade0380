//! macOS: the interfaces that have a gateway, the Network framework's word on cost, and the time
//! since the last key or click.

use std::ffi::c_void;
use std::io;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use block2::{DynBlock, RcBlock};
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

/// A phone's hotspot is expensive, and a network in Low Data Mode is constrained.
#[allow(unsafe_code, reason = "the Network framework has no Rust wrapper")]
pub(crate) fn is_metered() -> bool {
    type Object = *mut c_void;

    #[link(name = "Network", kind = "framework")]
    // SAFETY: these are their signatures in Network/path.h, path_monitor.h and dispatch/queue.h.
    unsafe extern "C" {
        fn nw_path_monitor_create() -> Object;
        fn nw_path_monitor_set_update_handler(monitor: Object, handler: &DynBlock<dyn Fn(Object)>);
        fn nw_path_monitor_set_queue(monitor: Object, queue: Object);
        fn nw_path_monitor_start(monitor: Object);
        fn nw_path_monitor_cancel(monitor: Object);
        fn nw_path_is_expensive(path: Object) -> bool;
        fn nw_path_is_constrained(path: Object) -> bool;
        fn nw_release(object: Object);
        fn dispatch_get_global_queue(class: isize, flags: usize) -> Object;
    }

    let (answer, answered) = std::sync::mpsc::channel();
    // SAFETY: the path is live during the call. The monitor copies the block, which owns all that it uses
    // and can run on any thread, and the monitor is not used after its release.
    unsafe {
        let on_path = RcBlock::new(move |path: Object| {
            let _ = answer.send(nw_path_is_expensive(path) || nw_path_is_constrained(path));
        });
        let monitor = nw_path_monitor_create();
        nw_path_monitor_set_update_handler(monitor, &on_path);
        nw_path_monitor_set_queue(monitor, dispatch_get_global_queue(0, 0));
        nw_path_monitor_start(monitor);
        let is_metered = answered.recv_timeout(Duration::from_secs(1)).unwrap_or(false);
        nw_path_monitor_cancel(monitor);
        nw_release(monitor);
        is_metered
    }
}

/// The system's `caffeinate` holds off idle sleep until it is ended, or this process is.
pub(crate) fn prevent_sleep() -> io::Result<impl Sized> {
    struct Caffeinate(Child);

    impl Drop for Caffeinate {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }

    let mut command = Command::new("/usr/bin/caffeinate");
    command.args(["-i", "-w", &std::process::id().to_string()]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Caffeinate)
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
