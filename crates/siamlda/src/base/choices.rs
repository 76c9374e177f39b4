//! Options that are written as text in flags and files.

/// A value as the command line would give it: without quotes, and with commas between the items of
/// a list.
pub(crate) fn text_of(value: &toml::Value) -> String {
    match value {
        toml::Value::String(text) => text.clone(),
        toml::Value::Array(items) => items.iter().map(text_of).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

/// Stores a type as its text. Numbers are read as text too, so `img_size = 64` needs no quotes.
macro_rules! stored_as_text {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error>
            where
                S: serde::Serializer,
            {
                match self.to_string().parse::<f64>() {
                    Ok(number) => serializer.serialize_f64(number),
                    Err(_) => serializer.collect_str(self),
                }
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D>(deserializer: D) -> std::result::Result<Self, D::Error>
            where
                D: serde::Deserializer<'de>,
            {
                let value = <toml::Value as serde::Deserialize>::deserialize(deserializer)?;
                $crate::base::choices::text_of(&value)
                    .parse()
                    .map_err(serde::de::Error::custom)
            }
        }
    };
}
pub(crate) use stored_as_text;

/// Declares a public enum whose variants are parsed, shown and stored by name.
macro_rules! named_choices {
    (
        $(#[$doc:meta])*
        $name:ident $what:literal { $($(#[$variant_doc:meta])* $variant:ident $text:literal,)* }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum $name {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $name {
            pub(crate) const NAMES: &[&str] = &[$($text),*];
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => {
                        let names = Self::NAMES.join(", ");
                        let message = format!("unknown {} {text:?}; use {names}", $what);
                        Err($crate::Error::invalid(message))
                    }
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                formatter.pad(match self { $(Self::$variant => $text,)* })
            }
        }

        $crate::base::choices::stored_as_text!($name);
    };
}
pub(crate) use named_choices;
