//! Reads numbers and flags in every spelling that Harbor accepts, such as `cpus = "2"` or
//! `memory_mb = 2048.0`.

use std::fmt;

use serde::de::{Error, Unexpected, Visitor};
use serde::{Deserialize, Deserializer};

/// A number, which may be in quotes. `true` is 1 and `false` is 0.
#[derive(Clone, Copy)]
pub struct Number(pub f64);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar::Number).map(Self)
    }
}

pub fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    deserializer.deserialize_any(Scalar::Number)
}

pub fn some_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    number(deserializer).map(Some)
}

pub fn whole<'de, D: Deserializer<'de>, T: TryFrom<u64>>(deserializer: D) -> Result<T, D::Error> {
    let number = number(deserializer)?;
    let is_whole = number >= 0.0 && number.fract() == 0.0;
    ensure_or(
        is_whole,
        format_args!("expected a whole number that is not negative, not {number}"),
    )?;
    T::try_from(number as u64).map_err(|_| D::Error::custom(format!("{number} is too large")))
}

pub fn some_whole<'de, D, T>(deserializer: D) -> Result<Option<T>, D::Error>
where
    D: Deserializer<'de>,
    T: TryFrom<u64>,
{
    whole(deserializer).map(Some)
}

pub fn some_flag<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<bool>, D::Error> {
    let number = deserializer.deserialize_any(Scalar::Flag)?;
    ensure_or(
        number == 0.0 || number == 1.0,
        format_args!("expected true or false, not {number}"),
    )?;
    Ok(Some(number == 1.0))
}

fn ensure_or<E: Error>(holds: bool, message: fmt::Arguments) -> Result<(), E> {
    if holds { Ok(()) } else { Err(E::custom(message)) }
}

/// Reads either kind of value as a number.
enum Scalar {
    Number,
    Flag,
}

impl Visitor<'_> for Scalar {
    type Value = f64;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Number => "a number",
            Self::Flag => "true or false",
        })
    }

    fn visit_bool<E>(self, flag: bool) -> Result<f64, E> {
        Ok(u8::from(flag).into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<f64, E> {
        Ok(number as f64)
    }

    fn visit_f64<E>(self, number: f64) -> Result<f64, E> {
        Ok(number)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<f64, E> {
        let number = match (&self, text.to_lowercase().as_str()) {
            (Self::Number, _) => text.trim().replace('_', "").parse().ok(),
            (Self::Flag, "true" | "t" | "yes" | "y" | "on" | "1") => Some(1.0),
            (Self::Flag, "false" | "f" | "no" | "n" | "off" | "0") => Some(0.0),
            (Self::Flag, _) => None,
        };
        number.ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}
