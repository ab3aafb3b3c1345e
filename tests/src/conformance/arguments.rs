//! The arguments of one step, by name and type.

use std::collections::HashMap;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tenure::{DType, Reduction, Source, Tensor};

/// A number as the files spell it.
#[derive(Deserialize)]
#[serde(untagged)]
pub enum Number {
    Bool(bool),
    Finite(f64),
    Special { f: String },
}

impl Number {
    pub fn value(&self) -> Result<f64> {
        Ok(match self {
            Self::Bool(flag) => u8::from(*flag).into(),
            Self::Finite(number) => *number,
            Self::Special { f } => f.parse()?,
        })
    }
}

pub struct Arguments<'a> {
    pub values: &'a Map<String, Value>,
    pub tensors: &'a HashMap<String, Tensor>,
}

impl<'a> Arguments<'a> {
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        T::deserialize(self.values.get(name).with_context(|| format!("no argument `{name}`"))?)
            .with_context(|| format!("argument `{name}`"))
    }

    fn named(&self, name: &str) -> Result<&'a Tensor> {
        self.tensors.get(name).with_context(|| format!("no tensor {name:?}"))
    }

    pub fn tensor(&self, name: &str) -> Result<&'a Tensor> {
        self.named(&self.get::<String>(name)?)
    }

    pub fn optional_tensor(&self, name: &str) -> Result<Option<&'a Tensor>> {
        self.get::<Option<String>>(name)?.map(|name| self.named(&name)).transpose()
    }

    /// A list of tensors, of which null is an empty one.
    pub fn tensors(&self, name: &str) -> Result<Vec<&'a Tensor>> {
        self.get::<Option<Vec<String>>>(name)?.iter().flatten().map(|name| self.named(name)).collect()
    }

    /// A list of integers, of which null is an empty one.
    pub fn ints(&self, name: &str) -> Result<Vec<isize>> {
        Ok(self.get::<Option<_>>(name)?.unwrap_or_default())
    }

    /// A size is unsigned, so a negative one arrives as one that is too large.
    pub fn size(&self, name: &str) -> Result<usize> {
        Ok(self.get::<isize>(name)? as usize)
    }

    /// A list of sizes, as any collection of that length.
    pub fn sizes<T: TryFrom<Vec<usize>>>(&self, name: &str) -> Result<T> {
        let sizes: Vec<_> = self.ints(name)?.into_iter().map(|size| size as usize).collect();
        sizes.try_into().ok().with_context(|| format!("argument `{name}` has the wrong length"))
    }

    pub fn number(&self, name: &str) -> Result<f64> {
        self.get::<Number>(name)?.value()
    }

    pub fn optional_number(&self, name: &str) -> Result<Option<f64>> {
        self.get::<Option<Number>>(name)?.as_ref().map(Number::value).transpose()
    }

    /// A number that goes with the `input` tensor, and so has its dtype.
    pub fn scalar(&self, name: &str) -> Result<Source<'static>> {
        Ok(Source::Number(self.number(name)?, self.tensor("input")?.dtype()?))
    }

    pub fn dtype(&self) -> Result<DType> {
        let name: String = self.get("dtype")?;
        [DType::F32, DType::I32, DType::Bool]
            .into_iter()
            .find(|dtype| dtype.to_string() == name)
            .with_context(|| format!("no dtype {name:?}"))
    }

    pub fn reduction(&self) -> Result<Reduction> {
        Ok(match self.get::<String>("reduction")?.as_str() {
            "none" => Reduction::None,
            "mean" => Reduction::Mean,
            "sum" => Reduction::Sum,
            "batchmean" => Reduction::BatchMean,
            other => bail!("no reduction {other:?}"),
        })
    }
}
