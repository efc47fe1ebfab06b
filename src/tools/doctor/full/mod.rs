//! The checks of `perch doctor --full`. They run each path that depends on the board, so they build engines and open
//! cameras.

mod cameras;
mod engines;

use super::{CheckResult, decoder};
use crate::pipeline::sensors::Sensors;
use crate::tools::sandbox;
use anyhow::Result;
use std::path::Path;

/// `add` gets each group of results as soon as it is known.
pub fn examine(
    root: &Path,
    is_service_running: bool,
    add: &mut dyn FnMut(Vec<CheckResult>) -> Result<()>,
) -> Result<()> {
    add(vec![sandbox(root)])?;
    engines::examine(&mut |result| add(vec![result]))?;
    add(decoder::examine_as_camera())?;
    add(cameras::examine(root, is_service_running))?;
    add(sensors(root).into_iter().collect())
}

fn sandbox(root: &Path) -> CheckResult {
    if sandbox::is_inside(root) {
        return CheckResult::ok("sandbox", "these checks run with the service's user and sandbox");
    }
    let fix = "install the service, and run `sudo perch doctor --system --full`";
    CheckResult::warning("sandbox", "not tested: these checks run outside the service's sandbox", fix)
}

/// Every Jetson has these sensors, so one that is missing means that perch does not know where its JetPack keeps it.
fn sensors(root: &Path) -> Option<CheckResult> {
    root.join("etc/nv_tegra_release").metadata().ok()?;
    let Sensors { temperature_c, gpu_load, power_w, throttled, .. } = Sensors::read(root);
    let found = [
        ("temperature", temperature_c.is_some()),
        ("GPU load", gpu_load.is_some()),
        ("power", power_w.is_some()),
        ("throttling", throttled.is_some()),
    ];
    let missing: Vec<_> = found.into_iter().filter(|(_, is_found)| !is_found).map(|(name, _)| name).collect();
    Some(if missing.is_empty() {
        CheckResult::ok("sensors", "temperature, GPU load, power and throttling can be read")
    } else {
        let fix = "report this, unless it is the power on a 2 GB Nano, which has no such sensor";
        CheckResult::warning("sensors", format!("`health` will lack: {}", missing.join(", ")), fix)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::sensors::tests::tree;

    #[test]
    fn only_a_jetson_is_expected_to_have_every_sensor() {
        let zone = "sys/class/thermal/thermal_zone0 type=CPU-therm|temp=41000";
        assert!(sensors(tree(zone).path()).is_none());
        let summary = sensors(tree(&format!("{zone}\netc nv_tegra_release=R32")).path()).unwrap().summary;
        assert!(summary.contains("GPU load, power") && !summary.contains("temperature"), "{summary}");
    }
}
