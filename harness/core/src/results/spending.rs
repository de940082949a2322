//! What a job has spent on model calls, written as it happens so that no kill or retry loses any.
//!
//! Two files hold one amount of dollars on each line, and the total is the sum of both. A call's
//! estimate is added to [`ESTIMATES`] before the call is sent. Once the provider has reported the
//! real cost, that is added to [`BILLED`], and a negative line takes the estimate back.

use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

const BILLED: &str = "spending.txt";
const ESTIMATES: &str = "estimates.txt";
/// Amounts are added up as whole numbers of this unit, so that a line cancels another exactly.
const UNITS_PER_USD: f64 = 1e12;

/// What a job has spent, over all its tries and resumes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spending {
    /// The total.
    pub spent_usd: f64,
    /// The part of the total for which the provider never reported usage.
    pub estimated_usd: f64,
}

impl Spending {
    /// Reads what the job in `folder` has spent. It is `None` if no cost is known.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let Some(billed) = sum(&folder.join(BILLED))? else { return Ok(None) };
        let estimated_usd = sum(&folder.join(ESTIMATES))?.unwrap_or(0.0).max(0.0);
        Ok(Some(Self { spent_usd: billed + estimated_usd, estimated_usd }))
    }

    /// Starts the spending of the job in `folder` at that of the job `from`, whose trials it has.
    pub fn inherit(from: &Path, folder: &Path) -> io::Result<()> {
        for file in [ESTIMATES, BILLED].into_iter().filter(|file| from.join(file).exists()) {
            fs_err::copy(from.join(file), folder.join(file))?;
        }
        Ok(())
    }
}

fn sum(path: &Path) -> Result<Option<f64>> {
    let file = match fs_err::File::open(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            return Ok(None);
        }
        file => BufReader::new(file?),
    };
    let mut units = 0_i128;
    for (number, line) in (1..).zip(file.lines()) {
        let line = line?;
        if line.trim().is_empty() {
            continue;
        }
        let amount = line.trim().parse().ok().filter(|amount: &f64| amount.is_finite());
        let damaged = || format!("{}:{number} is not an amount of dollars", path.display());
        units =
            units.saturating_add((amount.with_context(damaged)? * UNITS_PER_USD).round() as i128);
    }
    Ok(Some(units as f64 / UNITS_PER_USD))
}

/// Adds to what a job has spent.
pub struct SpendingLog {
    billed: Mutex<fs_err::File>,
    estimates: Mutex<fs_err::File>,
}

impl SpendingLog {
    /// Opens the files in a job's `folder`.
    pub fn open(folder: &Path) -> io::Result<Self> {
        let open =
            |name| fs_err::OpenOptions::new().create(true).append(true).open(folder.join(name));
        Ok(Self { billed: open(BILLED)?.into(), estimates: open(ESTIMATES)?.into() })
    }

    /// Adds a cost that the provider reported.
    pub fn add_billed(&self, usd: f64) -> io::Result<()> {
        append(&self.billed, usd)
    }

    /// Adds an estimate. A negative amount takes an earlier one back.
    pub fn add_estimate(&self, usd: f64) -> io::Result<()> {
        append(&self.estimates, usd)
    }
}

fn append(file: &Mutex<fs_err::File>, usd: f64) -> io::Result<()> {
    if usd == 0.0 {
        return Ok(());
    }
    let mut file = file.lock().unwrap_or_else(PoisonError::into_inner);
    let length = file.metadata()?.len();
    // A full disk may take half a line, which would spoil the next. The first error is reported.
    file.write_all(format!("{usd}\n").as_bytes()).inspect_err(|_| _ = file.set_len(length))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimates_cancel_exactly_and_damage_is_not_taken_for_zero() {
        let job = tempfile::tempdir().unwrap();
        assert_eq!(Spending::read(job.path()).unwrap(), None);
        let log = SpendingLog::open(job.path()).unwrap();
        for usd in [0.1, 0.2, 0.25, -0.1, -0.2] {
            log.add_estimate(usd).unwrap();
        }
        log.add_billed(1.5).unwrap();
        let expected = Spending { spent_usd: 1.75, estimated_usd: 0.25 };
        assert_eq!(Spending::read(job.path()).unwrap(), Some(expected));

        fs_err::write(job.path().join(BILLED), "1\r\n\nNaN\n").unwrap();
        let error = Spending::read(job.path()).unwrap_err().to_string();
        assert!(error.ends_with("spending.txt:3 is not an amount of dollars"), "{error}");
    }
}
