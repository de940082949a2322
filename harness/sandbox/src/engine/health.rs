//! The health check of an image, or of a service in a Compose file.

use std::time::Duration;

use serde::{Deserialize, Deserializer};

/// A command that shows whether a container is ready. Docker has a default for each absent setting.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct HealthCheck {
    /// `["CMD", PROGRAM, ...]`, `["CMD-SHELL", SCRIPT]` or `["NONE"]`.
    #[serde(alias = "Test")]
    test: Option<Vec<String>>,
    disable: bool,
    #[serde(alias = "Interval", deserialize_with = "duration")]
    pub(crate) interval: Option<Duration>,
    #[serde(alias = "Timeout", deserialize_with = "duration")]
    pub(crate) timeout: Option<Duration>,
    #[serde(alias = "StartPeriod", deserialize_with = "duration")]
    pub(crate) start_period: Option<Duration>,
    #[serde(alias = "Retries", deserialize_with = "count")]
    pub(crate) retries: Option<u32>,
}

impl HealthCheck {
    /// This check, with the settings that it leaves out taken from the image's.
    pub(crate) fn or(self, image: &Self) -> Self {
        Self {
            test: self.test.filter(|test| !test.is_empty()).or_else(|| image.test.clone()),
            disable: self.disable,
            interval: self.interval.or(image.interval),
            timeout: self.timeout.or(image.timeout),
            start_period: self.start_period.or(image.start_period),
            retries: self.retries.or(image.retries),
        }
    }

    /// The program to run and its arguments, unless the check is turned off.
    pub(crate) fn argv(&self) -> Option<Vec<String>> {
        let (kind, words) = self.test.as_ref().filter(|_| !self.disable)?.split_first()?;
        match kind.as_str() {
            "CMD" => Some(words.to_vec()),
            "CMD-SHELL" => Some([&["/bin/sh".to_owned(), "-c".to_owned()], words].concat()),
            _ => None,
        }
    }
}

/// Reads an image's nanoseconds, or Compose's text such as `1m30s`. Zero means that it is not set.
fn duration<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Duration>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Written {
        Nanoseconds(i64),
        Text(String),
    }
    let duration = match Option::deserialize(input)? {
        None => return Ok(None),
        Some(Written::Nanoseconds(count)) => jiff::SignedDuration::from_nanos(count),
        Some(Written::Text(text)) => text.parse().map_err(serde::de::Error::custom)?,
    };
    Ok(duration.is_positive().then(|| duration.unsigned_abs()))
}

/// Reads a count. Zero means that it is not set.
fn count<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    let count = Option::<i64>::deserialize(input)?.filter(|count| *count > 0);
    Ok(count.map(|count| count.try_into().unwrap_or(u32::MAX)))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_service_s_settings_are_laid_over_the_image_s() {
        let image = json!({"Test": ["CMD-SHELL", "a b"], "Timeout": 2_000_000_000, "Retries": 0});
        let image: HealthCheck = from_value(image).unwrap();
        let over = |service| from_value::<HealthCheck>(service).unwrap().or(&image);
        let check = over(json!({"interval": "1m30.5s", "timeout": "0s", "start_period": "500ms"}));
        assert_eq!(check.argv().unwrap(), ["/bin/sh", "-c", "a b"]);
        let times = [check.interval, check.timeout, check.start_period];
        assert_eq!(times.map(|time| time.unwrap().as_secs_f64()), [90.5, 2.0, 0.5]);
        assert_eq!(check.retries, None);
        assert_eq!(over(json!({"disable": true})).argv(), None);
        assert_eq!(over(json!({"test": ["NONE"]})).argv(), None);
    }
}
