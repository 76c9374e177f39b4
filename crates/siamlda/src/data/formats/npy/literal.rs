//! The Python dictionary in the header of a NumPy array, such as
//! `{'descr': '<f4', 'fortran_order': False, 'shape': (60000, 28, 28), }`.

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
        let mut cursor = Cursor { rest: text };
        let mut descr = None;
        let mut fortran_order = None;
        let mut shape = None;
        cursor.sequence("{", "}", |cursor| {
            let key = cursor.string()?;
            cursor.expect(":")?;
            match key {
                "descr" if cursor.skip("[") => {
                    return Err(Error::invalid(
                        "is an array of records; save a plain array of numbers",
                    ));
                }
                "descr" => descr = Some(cursor.string()?),
                "fortran_order" => fortran_order = Some(cursor.boolean()?),
                "shape" => shape = Some(cursor.sizes()?),
                _ => return Err(malformed()),
            }
            Ok(())
        })?;
        if !cursor.rest.trim().is_empty() {
            return Err(malformed());
        }
        Ok(Self {
            descr: descr.ok_or_else(malformed)?,
            fortran_order: fortran_order.ok_or_else(malformed)?,
            shape: shape.ok_or_else(malformed)?,
        })
    }
}

pub(super) fn malformed() -> Error {
    damaged("its header is malformed")
}

struct Cursor<'a> {
    rest: &'a str,
}

impl<'a> Cursor<'a> {
    /// Passes over white space, and then over `token` if it is next.
    fn skip(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        let after = self.rest.strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        self.skip(token).then_some(()).ok_or_else(malformed)
    }

    /// Items between brackets, separated by commas.
    fn sequence(
        &mut self,
        open: &str,
        close: &str,
        mut read_item: impl FnMut(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.expect(open)?;
        while !self.skip(close) {
            read_item(self)?;
            if !self.skip(",") {
                return self.expect(close);
            }
        }
        Ok(())
    }

    /// No key or type of a plain array has an escape.
    fn string(&mut self) -> Result<&'a str> {
        let quote = if self.skip("\"") {
            '"'
        } else {
            self.expect("'")?;
            '\''
        };
        let (text, rest) = self.rest.split_once(quote).ok_or_else(malformed)?;
        self.rest = rest;
        Ok(text)
    }

    fn boolean(&mut self) -> Result<bool> {
        if self.skip("True") {
            return Ok(true);
        }
        self.expect("False")?;
        Ok(false)
    }

    fn sizes(&mut self) -> Result<Vec<u64>> {
        let mut sizes = Vec::new();
        let read_size = |cursor: &mut Self| {
            sizes.push(cursor.size()?);
            Ok(())
        };
        if self.rest.trim_start().starts_with('[') {
            self.sequence("[", "]", read_size)?;
        } else {
            self.sequence("(", ")", read_size)?;
        }
        Ok(sizes)
    }

    fn size(&mut self) -> Result<u64> {
        let text = self.rest.trim_start();
        self.rest = text.trim_start_matches(|letter: char| letter.is_ascii_digit());
        let digits = &text[..text.len() - self.rest.len()];
        // Python 2 marks its long integers.
        self.skip("L");
        digits.parse().map_err(|_| malformed())
    }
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
        for end in 0..BY_NUMPY.len() {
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
            ("}", "} 1"),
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
