//! Resource quantities such as `250m`, `1.5Gi` and `1e6`.

use k8s_openapi::api::core::v1::{Container, Pod};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;

use super::{PodExt, Role};

/// The quantity in thousandths, rounded up. `None` if it is malformed, negative or too large.
pub fn millis(quantity: &Quantity) -> Option<i64> {
    scaled(&quantity.0, 3)
}

/// The quantity in whole units, rounded up. `None` if it is malformed, negative or too large.
pub fn units(quantity: &Quantity) -> Option<i64> {
    scaled(&quantity.0, 0)
}

/// CPU in millicores, anything else in units.
pub fn amount(resource: &str, quantity: &Quantity) -> Option<i64> {
    if resource == "cpu" { millis(quantity) } else { units(quantity) }
}

/// A container's limit, as an [`amount`]. Zero means none.
pub fn limit(container: &Container, resource: &str) -> Option<i64> {
    let quantity = container.resources.as_ref()?.limits.as_ref()?.get(resource)?;
    amount(resource, quantity).filter(|limit| *limit > 0)
}

/// A container's request, as an [`amount`]. It defaults to the limit.
pub fn request(container: &Container, resource: &str) -> i64 {
    let given =
        || amount(resource, container.resources.as_ref()?.requests.as_ref()?.get(resource)?);
    given().or_else(|| limit(container, resource)).unwrap_or(0)
}

/// The most that a pod requests at any stage of its life, with its overhead.
pub fn pod_request(pod: &Pod, resource: &str) -> i64 {
    let (mut lasting, mut peak) = (0_i64, 0);
    for member in pod.members() {
        let total = lasting.saturating_add(request(&member.container, resource));
        peak = peak.max(total);
        if member.role != Role::Init {
            lasting = total;
        }
    }
    let overhead = || amount(resource, pod.spec().overhead.as_ref()?.get(resource)?);
    peak.saturating_add(overhead().unwrap_or(0))
}

/// `Guaranteed`, `Burstable` or `BestEffort`.
pub fn qos_class(pod: &Pod) -> &'static str {
    let (mut any, mut all) = (false, true);
    for member in pod.members().iter().filter(|member| member.role != Role::Ephemeral) {
        for resource in ["cpu", "memory"] {
            let limit = limit(&member.container, resource);
            let request = request(&member.container, resource);
            any |= request > 0 || limit.is_some();
            all &= limit == Some(request);
        }
    }
    match (any, all) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}

fn scaled(text: &str, scale: i32) -> Option<i64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let end = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, suffix) = text.split_at(end);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
    let position = |names: &[&str]| names.iter().position(|name| *name == suffix);
    let (twos, tens) = if let Some(index) = position(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (index + 1), 0)
    } else if let Some(index) = position(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * index as i32 - 9)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i8>().ok()?.into())
    };
    let value = digits.checked_mul(1 << twos)?;
    let tens = tens + scale - i32::try_from(fraction.len()).ok()?;
    let factor = 10_u128.checked_pow(tens.unsigned_abs())?;
    let value = if tens < 0 { value.div_ceil(factor) } else { value.checked_mul(factor)? };
    value.try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::test_pod;

    #[test]
    fn reads_every_notation() {
        for (text, expected) in [
            ("250m", 250),
            ("0.1", 100),
            (".5", 500),
            ("+2", 2000),
            ("1n", 1),
            ("1.5Ki", 1_536_000),
            ("12e3", 12_000_000),
            ("1E-2", 10),
            ("1M", 1_000_000_000),
        ] {
            assert_eq!(millis(&Quantity(text.into())), Some(expected), "{text}");
        }
        assert_eq!(units(&Quantity("1E".into())), Some(10_i64.pow(18)));
        for text in ["", "-1", "1K", "1MB", "1.2.3", "Mi", "1 Mi", "99Ei", "1e99"] {
            assert_eq!(units(&Quantity(text.into())), None, "{text}");
        }
    }

    #[test]
    fn a_pod_requests_its_busiest_stage() {
        let pod = test_pod(
            "{initContainers: [{name: s, restartPolicy: Always, resources: {requests: {cpu: 1}}},
                               {name: i, resources: {limits: {cpu: 3}}}],
              containers: [{name: a, resources: {requests: {cpu: 2}}}], overhead: {cpu: 10m}}",
        );
        assert_eq!(pod_request(&pod, "cpu"), 4010);
    }

    #[test]
    fn classes_of_service() {
        for (resources, class) in [
            ("{}", "BestEffort"),
            ("{limits: {cpu: 1}}", "Burstable"),
            ("{limits: {cpu: 1, memory: 1Gi}}", "Guaranteed"),
            ("{limits: {cpu: 1, memory: 1Gi}, requests: {cpu: 500m}}", "Burstable"),
        ] {
            let pod = test_pod(&format!("containers: [{{name: a, resources: {resources}}}]"));
            assert_eq!(qos_class(&pod), class, "{resources}");
        }
    }
}
