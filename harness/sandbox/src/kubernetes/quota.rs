//! Reads the message with which the API server refuses a pod that exceeds a quota.

/// Whether the pod was refused for a quota that may have room later. Waiting cannot help if the pod
/// alone asks for more than the limit. A limit of 0 is taken as a pause, and is waited for.
pub fn is_full(message: &str) -> bool {
    let lists = || {
        let (requested, rest) = message.split_once(", requested: ")?.1.split_once(", used: ")?;
        Some((requested, rest.split_once(", limited: ")?.1))
    };
    let Some((requested, limited)) = lists() else {
        return message.contains("status unknown for quota");
    };
    !amounts(requested).zip(amounts(limited)).any(|pair| match pair {
        (Some(requested), Some(limit)) => requested > limit && limit > 0.0,
        _ => false,
    })
}

/// The numbers in a list such as `cpu=500m,memory=2Gi`.
fn amounts(list: &str) -> impl Iterator<Item = Option<f64>> {
    list.split(',').map(|item| quantity(item.split_once('=')?.1))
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
            assert_eq!(super::is_full(&message), waits, "{message}");
        }
        assert!(!super::is_full("failed quota: q: must specify limits.hugepages"));
    }
}
