//! No test machine runs Metal or DirectX, so every family of kernels is at least translated for them.

use std::collections::BTreeSet;

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ValidationFlags, Validator};
use tenure::prelude::*;
use tenure::{DeviceClass, DeviceModel, Fragments, Result, Target};
use tenure_tests::device_with;

/// Every family and every library of scalar functions, forward and backward.
fn program(device: &Device) -> Result<()> {
    let x = Tensor::randn([300, 4, 136], device).with_grad();
    let index = Tensor::randint(0..4, [7], device);
    let results = [
        (x.sin().atan2(x.erf()).pow(&x).remainder(&x) + x.log1p()).softmax(2),
        x.cumsum(2).sort(2, true).0.index_select(1, &index).sum(0, false),
        Conv1d::new(4, 8, 3, device).forward(&x).max_pool1d(2),
        x.matmul(&x.transpose(1, 2)).tanh(),
        Linear::new(136, 512, device).forward(&x).gelu(),
        Lstm::new(136, 8, device).forward(&x, None).0,
        Gru::new(136, 8, device).forward(&x, None).0,
        Rnn::new(136, 8, device).forward(&x, None).0,
    ];
    results.iter().try_for_each(|result| result.sum_all().backward()).and_then(|()| device.flush())
}

#[test]
fn every_family_translates_to_msl_and_hlsl() -> Result<()> {
    let full = |class| Target {
        max_bindings: 28,
        immediate_bytes: 128,
        has_f16: true,
        subgroup_size: Some(4),
        ..Target::portable(class)
    };
    let targets = [
        Target { max_binding_bytes: 2 << 20, ..Target::portable(DeviceClass::Gpu) },
        full(DeviceClass::Gpu),
        full(DeviceClass::Software),
        Target { fragments: Some(Fragments { size: 8, subgroup: 32, vectors: false }), ..full(DeviceClass::Gpu) },
    ];
    for target in targets {
        let (_precision, is_metal_only) = (autocast(true), target.fragments.is_some());
        let model = DeviceModel { target, bandwidth: 1.0, flops: [1.0; 2], dispatch: Default::default() };
        let device = device_with(|options| options.estimate = Some(model));
        let profile = device.profile(|| program(&device))?;
        let families: BTreeSet<_> = profile.shaders().iter().filter_map(|(name, _)| name.split('_').next()).collect();
        assert_eq!(Vec::from_iter(families), ["map", "matmul", "recurrent", "reduce", "scan", "scatter", "sort"]);
        assert_eq!(device.stats().cooperative_flops > 0, is_metal_only);

        for (name, wgsl) in profile.shaders() {
            let module = naga::front::wgsl::parse_str(wgsl).expect(name);
            let info = Validator::new(ValidationFlags::all(), Capabilities::all()).validate(&module).expect(name);
            let options = msl::Options { lang_version: (3, 0), fake_missing_bindings: true, ..Default::default() };
            let (_, entries) = msl::write_string(&module, &info, &options, &Default::default()).expect(name);
            assert!(entries.entry_point_names.iter().all(std::result::Result::is_ok), "{name}");
            if !is_metal_only {
                let options = hlsl::Options {
                    shader_model: hlsl::ShaderModel::V6_2,
                    fake_missing_bindings: true,
                    immediates_target: Some(Default::default()),
                    ..Default::default()
                };
                let entries = hlsl::Writer::new(&mut String::new(), &options, &Default::default())
                    .write(&module, &info, None)
                    .expect(name);
                assert!(entries.entry_point_names.iter().all(std::result::Result::is_ok), "{name}");
            }
        }
    }
    Ok(())
}
