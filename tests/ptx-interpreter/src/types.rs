//! PTX's fundamental types, and its rules for which register may stand where.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Type {
    pub kind: Kind,
    pub bits: u8,
}

impl Type {
    pub const PREDICATE: Type = Type::new(Kind::Predicate, 1);
    pub const B32: Type = Type::new(Kind::Bits, 32);
    pub const U32: Type = Type::new(Kind::Unsigned, 32);
    pub const U64: Type = Type::new(Kind::Unsigned, 64);

    pub const fn new(kind: Kind, bits: u8) -> Type {
        Type { kind, bits }
    }

    /// Reads a name such as `s32`, without its dot.
    pub fn named(name: &str) -> Option<Type> {
        if name == "pred" {
            return Some(Type::PREDICATE);
        }
        let (letter, width) = name.split_at_checked(1)?;
        let kind = match (letter, width) {
            ("b", _) => Kind::Bits,
            ("u", _) => Kind::Unsigned,
            ("s", _) => Kind::Signed,
            ("f", "16" | "32" | "64") => Kind::Float,
            _ => return None,
        };
        match width {
            "8" | "16" | "32" | "64" => Some(Type::new(kind, width.parse().ok()?)),
            _ => None,
        }
    }

    pub fn bytes(self) -> usize {
        usize::from(self.bits / 8)
    }

    pub fn is_integer(self) -> bool {
        matches!(self.kind, Kind::Unsigned | Kind::Signed)
    }

    /// Whether memory can be declared, loaded and stored with this type.
    pub fn is_storable(self) -> bool {
        self != Type::PREDICATE && self != Type::new(Kind::Float, 16)
    }

    /// Whether an instruction of this type may name the register.
    pub fn accepts(self, register: Type) -> bool {
        self.bits == register.bits && self.accepts_wider(register)
    }

    /// The looser rule of `ld`, `st` and `cvt`, which let narrow values live in wide registers.
    pub fn accepts_wider(self, register: Type) -> bool {
        match (self.kind, register.kind) {
            (Kind::Predicate, _) | (_, Kind::Predicate) => self == register,
            (Kind::Bits, _) | (_, Kind::Bits) => register.bits >= self.bits,
            (Kind::Float, _) | (_, Kind::Float) => self == register,
            _ => register.bits >= self.bits,
        }
    }

    /// Keeps this type's bits of `value`, and extends them by sign if it is signed, else by zeros.
    pub fn extend(self, value: u64) -> u64 {
        let unused = 64 - self.bits;
        match self.kind {
            Kind::Signed => ((value << unused) as i64 >> unused) as u64,
            _ => value << unused >> unused,
        }
    }
}

impl std::fmt::Display for Type {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let letter = match self.kind {
            Kind::Predicate => return formatter.write_str(".pred"),
            Kind::Bits => 'b',
            Kind::Unsigned => 'u',
            Kind::Signed => 's',
            Kind::Float => 'f',
        };
        write!(formatter, ".{letter}{}", self.bits)
    }
}
