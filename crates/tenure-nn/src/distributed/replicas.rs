//! Makes the ranks' copies of a model the same.

use std::collections::BTreeMap;

use tenure_core::{DType, Result, Tensor, Update};

use super::disagreement;
use super::link::Link;
use crate::nn::Named;

/// A line for each tensor, with its name before a tab.
fn describe(lists: [&[Named]; 2]) -> Result<String> {
    let mut text = String::new();
    for (list, owner) in lists.into_iter().zip(["model", "optimizer"]) {
        for Named { name, tensor } in list {
            let frozen = if tensor.requires_grad()? { "" } else { ", with no gradient" };
            text += &format!("the {owner}'s {name:?}\t{:?} of {}{frozen}\n", tensor.shape()?, tensor.dtype()?);
        }
    }
    Ok(text)
}

fn first_difference(own: &str, first: &str, rank: usize) -> Option<String> {
    let by_name = |text| str::lines(text).filter_map(|line| line.split_once('\t')).collect::<BTreeMap<_, _>>();
    let (here, there) = (by_name(own), by_name(first));
    let changed = there.keys().chain(here.keys()).find(|name| here.get(*name) != there.get(*name)).map(|name| {
        let [here, there] = [&here, &there].map(|tensors| tensors.get(name).unwrap_or(&"missing"));
        format!("{name} is {here} on rank {rank}, but {there} on rank 0")
    });
    let moved = || {
        own.lines().zip(first.lines()).find(|(here, there)| here != there).and_then(|(here, _)| here.split_once('\t'))
    };
    changed
        .or_else(|| moved().map(|(name, _)| format!("{name} comes at another place on rank {rank} than on rank 0")))
        .or_else(|| (own != first).then(|| format!("rank {rank} lists a tensor more or less often than rank 0")))
}

/// Fails on every rank, and names a tensor, unless all have the same tensors in their models and their optimizers.
pub(super) fn check_alike(link: &mut Link, lists: [&[Named]; 2]) -> Result<()> {
    let own = link.agree("DataParallel::wrap", describe(lists))?;
    let difference = first_difference(&own, &link.broadcast_text(0, own.clone()), link.rank);
    link.agree("DataParallel::wrap", difference.map(disagreement).map_or(Ok(()), Err))
}

fn words(tensor: &Tensor) -> Result<Vec<u32>> {
    Ok(match tensor.dtype()?.is_float() {
        true => bytemuck::cast_vec(tensor.to_vec::<f32>()?),
        false => bytemuck::cast_vec(tensor.to_dtype(DType::I32).to_vec::<i32>()?),
    })
}

/// Gives every rank the first one's values, a tensor at a time.
pub(super) fn broadcast(link: &mut Link, tensors: &[Named]) -> Result<()> {
    for Named { tensor, .. } in tensors {
        // An expanded tensor has no elements of its own to write.
        let tensor = (0..)
            .zip(tensor.strides()?)
            .filter(|&(_, stride)| stride == 0)
            .fold(tensor.detach(), |own, (dim, _)| own.slice(dim, ..1, 1));
        let own = if link.rank == 0 { words(&tensor) } else { tensor.numel().map(|count| vec![0; count]) };
        let mut words = link.agree("broadcast", own)?;
        let mut count = [words.len()];
        link.broadcast(0, &mut count);
        words.resize(count[0], 0);
        link.broadcast(0, &mut words);
        // The first rank writes too, so that all plan their next step alike.
        let write = || {
            let (shape, device, dtype) = (tensor.shape()?, tensor.device()?, tensor.dtype()?);
            let new = match dtype.is_float() {
                true => Tensor::from_slice(bytemuck::cast_slice::<_, f32>(&words), shape, &device),
                false => Tensor::from_slice(bytemuck::cast_slice::<_, i32>(&words), shape, &device),
            };
            let mut update = Update::replacing();
            update.set(&tensor, new.to_dtype(dtype)).and_then(|()| update.record())
        };
        link.agree("broadcast", write())?;
    }
    Ok(())
}

/// Fails on every rank, and names a parameter, if one was written since it had its version in `versions` and now differs
/// between the ranks.
pub(super) fn check_rewritten(link: &mut Link, parameters: &[Named], versions: &[u64]) -> Result<()> {
    let is_rewritten = |(parameter, &version): (&Named, &u64)| u8::from(parameter.version().ok() != Some(version));
    let all = link.gather(&Vec::from_iter(parameters.iter().zip(versions).map(is_rewritten)));
    let rewritten =
        parameters.iter().enumerate().filter(|&(place, _)| all.chunks(parameters.len()).any(|flags| flags[place] != 0));
    let rewritten: Vec<_> = rewritten.map(|(_, parameter)| parameter).collect();
    let Some(first) = rewritten.first() else { return Ok(()) };
    // Stored first, so that all ranks sum them with the same kernels.
    let sums = first.device().and_then(|device| device.flush()).and_then(|()| {
        let sums = rewritten
            .iter()
            .map(|parameter| parameter.detach())
            .flat_map(|own| [own.sum_all(), own.square().sum_all()]);
        words(&Tensor::stack(&Vec::from_iter(sums), 0))
    });
    let own = link.agree("step", sums)?;
    let all = link.gather(&own);
    let Some(at) = (0..all.len()).find(|&at| all[at] != all[at % own.len()]) else { return Ok(()) };
    let (name, rank) = (&rewritten[at % own.len() / 2].name, at / own.len());
    Err(disagreement(format!("{name:?} was written outside a step, and now differs between ranks 0 and {rank}")))
}
