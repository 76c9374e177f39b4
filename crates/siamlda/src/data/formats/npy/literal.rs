//! The Python dictionary in the header of a NumPy array, such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (60000, 28, 28), }`.

use regex_lite::Regex;

use crate::base::error::ensure;
use crate::data::store::damaged;
use crate::{Error, Result};

#[derive(Debug, PartialEq)]
pub(super) struct Fields<'a> {
    /// The type of a value, such as `<f4`.
    pub(super) descr: &'a str,
    pub(super) fortran_order: bool,
    pub(super) shape: Vec<u64>,
}

impl<'a> Fields<'a> {
    /// Other writers than NumPy differ in quotes, spaces, final commas and the order of keys.
    pub(super) fn parse(text: &'a str) -> Result<Self> {
        let value_of = |key: &str, pattern: &str| {
            let entry = Regex::new(&format!(r#"['"]{key}['"]\s*:\s*{pattern}"#));
            let captures = entry.expect("a valid pattern").captures(text);
            let value = captures.and_then(|captures| captures.get(1));
            value.map(|value| value.as_str()).ok_or_else(malformed)
        };
        ensure!(
            value_of("descr", r"(\[)").is_err(),
            "is an array of records; save a plain array of numbers"
        );
        // Python 2 puts an L after its long integers.
        let size = |text: &str| {
            text.trim()
                .trim_end_matches('L')
                .parse()
                .map_err(|_| malformed())
        };
        let sizes = value_of("shape", r"[(\[]([^)\]]*)[)\]]")?.trim();
        Ok(Self {
            descr: value_of("descr", r#"['"]([^'"]*)['"]"#)?,
            fortran_order: value_of("fortran_order", "(True|False)")? == "True",
            shape: sizes
                .split_terminator(',')
                .map(size)
                .collect::<Result<_>>()?,
        })
    }
}

pub(super) fn malformed() -> Error {
    damaged("its header is malformed")
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const BY_NUMPY: &str = "{'descr': '<f4', 'fortran_order': False, 'shape': (3, 28), }";

    #[test]
    fn a_header_that_is_cut_or_changed_is_refused() {
        assert!(Fields::parse(BY_NUMPY).is_ok());
        for end in 0..=BY_NUMPY.find(')').unwrap() {
            assert!(Fields::parse(&BY_NUMPY[..end]).is_err(), "{end}");
        }
        for (from, to) in [
            ("3,", "-3,"),
            ("3,", "3"),
            ("3,", "3.5,"),
            ("3,", "3,,"),
            ("3,", "18446744073709551616,"),
            ("False", "0"),
            ("'fortran_order': False, ", ""),
            ("shape", "size"),
        ] {
            assert!(Fields::parse(&BY_NUMPY.replace(from, to)).is_err(), "{to}");
        }
    }

    #[test]
    fn records_are_refused_as_such() {
        let text = BY_NUMPY.replace("'<f4'", "[('x', '<f4'), ('y', '<i2', (2,))]");
        let message = Fields::parse(&text).unwrap_err().to_string();
        assert!(message.contains("array of records"), "{message}");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(0),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_spelling_gives_the_same_fields(
            shape in prop::collection::vec(any::<u64>(), 0..5),
            fortran_order: bool,
            order in Just([0, 1, 2]).prop_shuffle(),
            quote in "['\"]",
            space in "[ \t\n]{0,2}",
            long in "L?",
            final_comma in ",?",
            is_list: bool,
        ) {
            let sizes: Vec<String> = shape.iter().map(|size| format!("{size}{long}")).collect();
            let mut sizes = sizes.join(", ");
            if !shape.is_empty() {
                sizes += &final_comma;
            }
            let sizes = if is_list { format!("[ {sizes} ]") } else { format!("( {sizes} )") };
            let entries = [
                "'descr' : '>i8'".to_owned(),
                format!("'fortran_order' : {}", if fortran_order { "True" } else { "False" }),
                format!("'shape' : {sizes}"),
            ];
            let entries = order.map(|index| entries[index].as_str()).join(" , ");
            let text = format!("{{ {entries}{final_comma} }} \n");
            let text = text.replace('\'', &quote).replace(' ', &space);
            let expected = Fields { descr: ">i8", fortran_order, shape };
            assert_eq!(Fields::parse(&text).unwrap(), expected);
        }
    }
}
