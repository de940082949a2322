//! Reads the message with which the API server refuses a pod that exceeds a quota.

use serde_json::Value;

/// Whether the pod was refused for a quota that may have room later. Waiting cannot help if the pod
/// asks for more than the limit, together with the pod that it must run `beside`. A limit of 0 is
/// taken as a pause, and is waited for.
pub fn is_full(message: &str, beside: Option<&Value>) -> bool {
    let lists = || {
        let (requested, rest) = message.split_once(", requested: ")?.1.split_once(", used: ")?;
        Some((requested, rest.split_once(", limited: ")?.1))
    };
    let Some((requested, limited)) = lists() else {
        return message.contains("status unknown for quota");
    };
    !amounts(requested).zip(amounts(limited)).any(|pair| match pair {
        (Some((name, requested)), Some((_, limit))) => {
            let needed = requested + beside.map_or(0.0, |pod| charge(pod, name));
            // 0.1 + 0.2 must fit a limit of 0.3.
            needed > limit * (1.0 + 1e-12) && limit > 0.0
        }
        _ => false,
    })
}

/// The names and numbers in a list such as `cpu=500m,memory=2Gi`.
fn amounts(list: &str) -> impl Iterator<Item = Option<(&str, f64)>> {
    list.split(',').map(|item| {
        let (name, amount) = item.split_once('=')?;
        Some((name, quantity(amount)?))
    })
}

/// How much a pod with this manifest takes of the quota `name`, such as `limits.memory`.
fn charge(manifest: &Value, name: &str) -> f64 {
    if ["pods", "count/pods"].contains(&name) {
        return 1.0;
    }
    let (kind, resource) = match name.strip_prefix("limits.") {
        Some(resource) => ("limits", resource),
        None => ("requests", name.trim_start_matches("requests.")),
    };
    let containers = manifest["spec"]["containers"].as_array().into_iter().flatten();
    containers.filter_map(|it| quantity(it["resources"][kind][resource].as_str()?)).sum()
}

fn quantity(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let power = |letter: char| Some("KMGTPE".find(letter.to_ascii_uppercase())? as i32 + 1);
    let scale = match Vec::from_iter(text[number.len()..].chars())[..] {
        [] => 1.0,
        ['m'] => 1e-3,
        [letter] => 1000_f64.powi(power(letter)?),
        [letter, 'i'] => 1024_f64.powi(power(letter)?),
        _ => return None,
    };
    Some(number.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_quota_is_waited_for_unless_the_pod_can_never_fit() {
        for (requested, used, limited, waits) in [
            ("cpu=4,pods=1", "cpu=10,pods=3", "cpu=12,pods=3", true),
            ("cpu=4,pods=1", "cpu=0,pods=3", "cpu=2,pods=3", false),
            ("pods=1", "pods=0", "pods=0", true),
            ("cpu=1010m", "cpu=1500m", "cpu=2", true),
            ("memory=2Gi", "memory=528Mi", "memory=2Gi", true),
            ("memory=2064Mi", "memory=528Mi", "memory=2Gi", false),
            ("memory=1Gi", "memory=1Mi", "memory=1G", false),
            ("memory=16Mi", "memory=1e9", "memory=1e9", true),
        ] {
            let message = format!(
                "pods \"p\" is forbidden: exceeded quota: q, \
                 requested: {requested}, used: {used}, limited: {limited}"
            );
            assert_eq!(super::is_full(&message, None), waits, "{message}");
        }
        assert!(!super::is_full("failed quota: q: must specify limits.hugepages", None));
    }

    #[test]
    fn a_quota_that_fits_two_pods_only_apart_is_not_waited_for() {
        let container = |cpu| serde_json::json!({"resources": {"requests": {"cpu": cpu}}});
        let first = serde_json::json!({"spec": {"containers": [container("10m"), container("1")]}});
        for (requested, limited, waits) in [
            ("pods=1", "pods=1", false),
            ("pods=1", "pods=2", true),
            ("requests.cpu=1010m", "requests.cpu=2", false),
            ("cpu=1010m", "cpu=2020m", true),
            ("limits.cpu=2", "limits.cpu=2", true),
        ] {
            let message = format!("q, requested: {requested}, used: x, limited: {limited}");
            assert_eq!(super::is_full(&message, Some(&first)), waits, "{message}");
        }
    }
}
