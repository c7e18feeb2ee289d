//! An enum's value as text: its name in lower case, for people, in JSON and in the database.
//! In a message it is a number, so `build.rs` gives each such field one of the types here.

use std::{fmt, marker::PhantomData, str::FromStr};

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{IntoDeserializer, value::Error},
};

macro_rules! named {
    ($name:ty) => {
        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                self.serialize(out)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                Self::deserialize(text.into_deserializer())
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/names.rs"));

pub(crate) struct Single<E>(PhantomData<E>);
pub(crate) struct Optional<E>(PhantomData<E>);
pub(crate) struct Repeated<E>(PhantomData<E>);

impl<E: TryFrom<i32> + Into<i32> + Serialize + for<'de> Deserialize<'de>> Single<E> {
    pub fn serialize<S: Serializer>(number: &i32, out: S) -> Result<S::Ok, S::Error> {
        E::try_from(*number).ok().serialize(out)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<i32, D::Error> {
        E::deserialize(input).map(Into::into)
    }
}

impl<E: TryFrom<i32> + Serialize> Optional<E> {
    pub fn serialize<S: Serializer>(number: &Option<i32>, out: S) -> Result<S::Ok, S::Error> {
        number.and_then(|number| E::try_from(number).ok()).serialize(out)
    }
}

impl<E: TryFrom<i32> + Serialize> Repeated<E> {
    pub fn serialize<S: Serializer>(numbers: &[i32], out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(numbers.iter().map(|number| E::try_from(*number).ok()))
    }
}
