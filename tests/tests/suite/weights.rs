//! Initialisers and weight files.

use tenure::nn::init::{self, Fan};
use tenure::prelude::*;
use tenure::{ErrorKind, Result};
use tenure_tests::{assert_alike, assert_close, assert_within, device, noise, values};

#[derive(Module)]
struct Model {
    conv: Conv2d,
    norm: BatchNorm,
    first: Param,
    tied: Param,
    mask: Tensor,
}

fn model(channels: usize, device: &Device) -> Model {
    let first = Param::new(Tensor::randn([3], device));
    let (conv, norm) = (Conv2d::new(2, channels, 3, device), BatchNorm::new(channels, device));
    Model { conv, norm, tied: first.share(), mask: first.gt(0), first }
}

fn contents(module: &impl Module) -> Vec<(String, Vec<f64>)> {
    module.state_dict().into_iter().map(|named| (named.name.clone(), values(&named).unwrap())).collect()
}

/// A file with this header and data.
fn handmade(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

#[test]
fn weights_and_buffers_come_back_exactly() -> Result<()> {
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let (saved, mut loaded, path) = (model(4, &device), model(4, &device), folder.path().join("model.safetensors"));
    saved.norm.forward(&noise(&[5, 4], &device)).check()?;
    saved.save(&path)?;
    loaded.load(&path)?;
    assert_eq!(contents(&loaded), contents(&saved));
    assert!(loaded.first.is(&loaded.tied) && loaded.conv.weight.is_leaf()? && loaded.conv.weight.requires_grad()?);

    let spoiled = Model { mask: saved.mask.view([7]), ..model(4, &device) };
    assert!(spoiled.save(&path).is_err());
    loaded.load(&path)?;
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    Ok(())
}

#[test]
fn a_file_that_does_not_fit_lists_every_problem_and_changes_nothing() -> Result<()> {
    let (device, file) = (device(), tempfile::NamedTempFile::new().unwrap());
    let mut module = Linear::new(1, 2, &device);
    let (before, path) = (contents(&module), file.path());
    let header = r#"{"weight":{"dtype":"F16","shape":[2,1],"data_offsets":[0,4]},"bias":{"dtype":"BF16","shape":[2],"data_offsets":[4,8]}}"#;
    let good = handmade(header, &[0, 0x3c, 0, 0xc0, 0x80, 0x3f, 0x40, 0x40]);

    std::fs::write(path, handmade(&header.replace("[2,1]", "[1,2]").replace("bias", "shift"), &[0; 8])).unwrap();
    let error = module.load(path).unwrap_err().to_string();
    assert!(
        ["\"weight\" is [1, 2]", "\"bias\" is missing", "\"shift\" is not in"].iter().all(|part| error.contains(part)),
        "{error}"
    );
    let lying = [
        handmade(&header.replace("[2,1]", "[9999999999,9999999999]"), &[0; 8]),
        [&good[..], &[0]].concat(),
        vec![255; 40],
    ];
    for bytes in (0..good.len()).map(|cut| &good[..cut]).chain(lying.iter().map(Vec::as_slice)) {
        std::fs::write(path, bytes).unwrap();
        let error = module.load(path).unwrap_err();
        assert!(error.kind() == ErrorKind::File && error.to_string().contains(path.to_str().unwrap()), "{error}");
    }
    assert_eq!(contents(&module), before);

    std::fs::write(path, good).unwrap();
    module.load(path)?;
    assert_close(&Tensor::cat(&[&module.weight.view([2]), module.bias.as_deref().unwrap()], 0), &[1.0, -2.0, 1.0, 3.0]);
    Ok(())
}

#[test]
fn initialisers_have_their_stated_spread() -> Result<()> {
    manual_seed(0);
    let device = device();
    let mut weight = Param::new(Tensor::zeros([100, 50, 8], &device));
    type Initialiser = fn(&mut Tensor) -> Result<()>;
    let cases: [(Initialiser, f64); 5] = [
        (|w| init::xavier_uniform_(w, 2.0), 2.0 / 600f64.sqrt()),
        (|w| init::xavier_normal_(w, 1.0), 1.0 / 600f64.sqrt()),
        (|w| init::kaiming_uniform_(w, Fan::In, init::RELU_GAIN), 1.0 / 200f64.sqrt()),
        (|w| init::kaiming_normal_(w, Fan::Out, init::RELU_GAIN), 0.05),
        (|w| init::trunc_normal_(w, 0.0, 1.0, -2.0, 2.0), 0.8796),
    ];
    for (position, (initialise, std)) in cases.into_iter().enumerate() {
        initialise(&mut weight)?;
        let moments = Tensor::stack(&[weight.mean_all(), weight.std((), 1.0, false)], 0) / std;
        assert_within(&moments, &[0.0, 1.0], 0.015, &format!("case {position}"));
    }
    for shape in [[4, 12], [12, 4]] {
        let mut matrix = Tensor::zeros(shape, &device);
        init::orthogonal_(&mut matrix, 2.0)?;
        let rows = if shape[0] == 4 { matrix } else { matrix.t() };
        assert_alike(&rows.matmul(&rows.t()), &(Tensor::eye(4, &device) * 4.0), "orthogonal");
    }
    Ok(())
}

/// Loading once added the two changes to one element together.
#[test]
fn weights_on_one_storage_load_as_they_were_saved() -> Result<()> {
    let (device, file) = (device(), tempfile::NamedTempFile::new().unwrap());
    let tied = |weight: Tensor| [Param::new(&weight), Param::new(weight.t())];
    let (saved, mut loaded) = (tied(noise(&[2, 3], &device)), tied(Tensor::full([2, 3], f32::NAN, &device)));
    saved.save(file.path())?;
    loaded.load(file.path())?;
    assert_eq!(contents(&loaded), contents(&saved));
    Ok(())
}

#[test]
fn shards_load_under_new_names_and_in_part() -> Result<()> {
    #[derive(Module)]
    struct Shard(Tensor, Tensor);
    let (device, folder) = (device(), tempfile::tempdir().unwrap());
    let (saved, index) = (Linear::new(3, 2, &device), folder.path().join("model.safetensors.index.json"));
    saved.save(folder.path().join("a.safetensors"))?;
    Shard(noise(&[2, 2], &device), noise(&[7], &device)).save(folder.path().join("b.safetensors"))?;
    let map = r#"{"metadata": {}, "weight_map": {"weight": "a.safetensors", "0": "b.safetensors"}}"#;
    std::fs::write(&index, map).unwrap();

    let mut loaded = [Linear::new(3, 2, &device), Linear::new(2, 2, &device)];
    let rename = |name: &str| Some(if name == "0" { "1.weight".into() } else { format!("0.{name}") });
    let options = tenure::nn::LoadOptions { rename: Some(&rename), partial: true };
    assert!(loaded.load_with(folder.path(), tenure::nn::LoadOptions { partial: false, ..options }).is_err());
    assert!(
        loaded.load_with(folder.path(), tenure::nn::LoadOptions { rename: None, ..options }).is_err(),
        "nothing fits"
    );
    let unmatched = loaded.load_with(folder.path(), options)?;
    assert_eq!((unmatched.missing, unmatched.extra), (vec!["1.bias".into()], vec!["0.1".into()]));
    assert_eq!(contents(&loaded[0]), contents(&saved));
    assert_alike(&loaded[1].weight, &noise(&[2, 2], &device), "the second shard");

    std::fs::write(&index, map.replace("b.safe", "../b.safe")).unwrap();
    assert!(loaded.load_with(&index, options).unwrap_err().to_string().contains("not a file beside it"));
    Ok(())
}

#[test]
fn enums_and_tuples_name_their_parts_as_a_module_list_does() {
    #[derive(Module)]
    enum Part<T> {
        Dense(Linear),
        Pair {
            pair: (T, Param),
            #[module(skip)]
            _note: char,
        },
    }
    let device = device();
    let pair = (Dropout::new(1.0), Param::new(Tensor::ones([1], &device)));
    let mut parts = vec![Part::Dense(Linear::new(1, 1, &device)), Part::Pair { pair, _note: 'x' }];
    assert_eq!(
        Vec::from_iter(parts.parameters().into_iter().map(|named| named.name)),
        ["0.weight", "0.bias", "1.pair.1"]
    );
    parts.eval();
    assert!(matches!(&parts[1], Part::Pair { pair, .. } if pair.0.forward(&pair.1).item::<f32>().unwrap() == 1.0));
}
