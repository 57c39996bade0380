//! Windows: the system's hint on connectivity and cost, and the time since the last key or click.

#![allow(unsafe_code, reason = "three calls into the Windows API")]

use windows_sys::Win32::NetworkManagement::IpHelper::GetNetworkConnectivityHint;
use windows_sys::Win32::Networking::WinSock::{
    NL_NETWORK_CONNECTIVITY_HINT, NetworkConnectivityCostHintFixed,
    NetworkConnectivityCostHintVariable, NetworkConnectivityLevelHintConstrainedInternetAccess,
    NetworkConnectivityLevelHintNone,
};
use windows_sys::Win32::System::SystemInformation::GetTickCount;
use windows_sys::Win32::UI::Input::KeyboardAndMouse::{GetLastInputInfo, LASTINPUTINFO};

const IDLE_MILLIS: u32 = 300_000;

fn hint() -> Option<NL_NETWORK_CONNECTIVITY_HINT> {
    let mut hint = NL_NETWORK_CONNECTIVITY_HINT::default();
    // SAFETY: the pointer is to a live value of the type that the call fills in.
    (unsafe { GetNetworkConnectivityHint(&mut hint) } == 0).then_some(hint)
}

pub(crate) fn has_network() -> bool {
    // "Constrained" is a captive portal.
    let offline =
        [NetworkConnectivityLevelHintNone, NetworkConnectivityLevelHintConstrainedInternetAccess];
    hint().is_none_or(|hint| !offline.contains(&hint.ConnectivityLevel))
}

pub(crate) fn is_metered() -> bool {
    let metered = [NetworkConnectivityCostHintFixed, NetworkConnectivityCostHintVariable];
    hint().is_some_and(|hint| metered.contains(&hint.ConnectivityCost) || hint.Roaming)
}

pub(crate) fn is_idle() -> bool {
    let mut last = LASTINPUTINFO { cbSize: size_of::<LASTINPUTINFO>() as u32, dwTime: 0 };
    // SAFETY: the pointer is to a live value whose size field is set, and the other call takes nothing.
    unsafe {
        GetLastInputInfo(&mut last) == 0 || GetTickCount().wrapping_sub(last.dwTime) >= IDLE_MILLIS
    }
}
