/// A C enumeration as a newtype with named constants, so that unknown values survive.
macro_rules! open_enum {
    (
        $(#[$meta:meta])*
        $name:ident($repr:ty) { $($variant:ident = $value:expr => $meaning:literal,)* }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        pub struct $name(pub $repr);

        impl $name {
            $(#[doc = $meaning] pub const $variant: Self = Self($value);)*

            /// The constant's name and meaning, or `None` for an unknown value.
            #[inline]
            pub(crate) const fn describe(self) -> Option<(&'static str, &'static str)> {
                match self {
                    $(Self::$variant => Some((stringify!($variant), $meaning)),)*
                    _ => None,
                }
            }

            /// Whether the value is one of the named constants.
            #[inline]
            pub const fn is_known(self) -> bool {
                self.describe().is_some()
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                match self.describe() {
                    Some((name, _)) => f.write_str(name),
                    None => write!(f, "{}({})", stringify!($name), self.0),
                }
            }
        }

        impl std::fmt::Debug for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                std::fmt::Display::fmt(self, f)
            }
        }
    };
}

/// A C flag set that keeps unknown bits and prints as a list of names.
macro_rules! flag_set {
    (
        $(#[$meta:meta])*
        $name:ident($repr:ty) { $($flag:ident = $bit:expr => $meaning:literal,)* }
    ) => {
        bitflags::bitflags! {
            $(#[$meta])*
            #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
            pub struct $name: $repr {
                $(#[doc = $meaning] const $flag = 1 << $bit;)*
            }
        }

        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, to: S) -> std::result::Result<S::Ok, S::Error> {
                self.bits().serialize(to)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> std::result::Result<Self, D::Error> {
                <$repr>::deserialize(from).map(Self::from_bits_retain)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let mut separator = "";
                for (name, _) in self.iter_names() {
                    write!(f, "{separator}{name}")?;
                    separator = ", ";
                }
                match self.bits() & !Self::all().bits() {
                    0 if self.is_empty() => f.write_str("none"),
                    0 => Ok(()),
                    unknown => write!(f, "{separator}{unknown:#x}"),
                }
            }
        }
    };
}
