//! Where each tensor lies in the buckets that travel.

use tenure_core::{DType, Device, Result, Tensor};

/// Each tensor starts on a whole vector.
const ALIGNMENT: usize = 4;

/// A stretch of one tensor within one bucket.
struct Piece {
    bucket: usize,
    place: usize,
    /// Its first element in the tensor.
    start: usize,
    len: usize,
}

/// One tensor's share of the buckets.
struct Entry {
    /// Its dims from the outermost in memory, in which order its elements travel, and their sizes.
    order: Vec<usize>,
    sizes: Vec<usize>,
    pieces: Vec<Piece>,
}

/// Tensors one after another, cut into buckets of bounded size. A large tensor spans several.
pub(super) struct Buckets {
    entries: Vec<Entry>,
    /// The length of each bucket.
    lens: Vec<usize>,
}

impl Buckets {
    /// Buckets of about `capacity` elements, each a multiple of `granule` long, for tensors with their memory orders.
    pub fn new<'a>(
        tensors: impl Iterator<Item = (&'a Tensor, &'a [usize])>,
        capacity: usize,
        granule: usize,
    ) -> Result<Self> {
        let (capacity, mut entries, mut lens) =
            (capacity.max(1).next_multiple_of(granule), Vec::new(), Vec::<usize>::new());
        for (tensor, order) in tensors {
            let (shape, count, mut pieces, mut start) = (tensor.shape()?, tensor.numel()?, Vec::new(), 0);
            while start < count {
                // A tensor that fits a bucket is not cut, since joining it again would cost a copy.
                if lens.last().is_none_or(|&len| len == capacity || (count <= capacity && len + count > capacity)) {
                    lens.push(0);
                }
                let bucket = lens.len() - 1;
                let (place, len) = (lens[bucket], (count - start).min(capacity - lens[bucket]));
                pieces.push(Piece { bucket, place, start, len });
                (lens[bucket], start) = ((place + len).next_multiple_of(ALIGNMENT), start + len);
            }
            entries.push(Entry { order: order.into(), sizes: order.iter().map(|&dim| shape[dim]).collect(), pieces });
        }
        Ok(Self { entries, lens: lens.into_iter().map(|len| len.next_multiple_of(granule)).collect() })
    }

    pub fn lens(&self) -> &[usize] {
        &self.lens
    }

    /// The buckets of `tensors`, with zeros for one that is missing and in the gaps.
    pub fn pack(&self, tensors: impl Iterator<Item = Option<Tensor>>, device: &Device) -> Vec<Tensor> {
        let mut parts: Vec<(Vec<Tensor>, usize)> = self.lens.iter().map(|_| Default::default()).collect();
        let fill =
            |(parts, filled): &mut (Vec<Tensor>, usize), end: usize| parts.push(Tensor::zeros([end - *filled], device));
        for (entry, tensor) in self.entries.iter().zip(tensors) {
            let Some(tensor) = tensor else { continue };
            let flat = tensor.to_dtype(DType::F32).permute(entry.order.as_slice()).reshape(-1);
            for &Piece { bucket, place, start, len } in &entry.pieces {
                fill(&mut parts[bucket], place);
                parts[bucket].0.push(flat.narrow(0, start as isize, len));
                parts[bucket].1 = place + len;
            }
        }
        parts.iter_mut().zip(&self.lens).for_each(|(parts, &len)| fill(parts, len));
        parts.iter().map(|(parts, _)| Tensor::cat(parts, 0)).collect()
    }

    /// Each tensor out of `buckets`, or `None` for one with no elements.
    pub fn unpack(&self, buckets: &[Tensor]) -> impl Iterator<Item = Option<Tensor>> {
        self.entries.iter().map(|Entry { order, sizes, pieces }| {
            let piece = |piece: &Piece| buckets[piece.bucket].narrow(0, piece.place as isize, piece.len);
            let flat = match &pieces[..] {
                [] => return None,
                [whole] => piece(whole),
                pieces => Tensor::cat(&Vec::from_iter(pieces.iter().map(piece)), 0),
            };
            let mut places: Vec<_> = (0..order.len()).collect();
            places.sort_by_key(|&place| order[place]);
            Some(flat.view(sizes.as_slice()).permute(places))
        })
    }
}
