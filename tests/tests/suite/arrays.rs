//! `ndarray` and `.npy` files.

use ndarray::{Array, s};
use tenure::prelude::*;
use tenure::testing::{Tolerance, check_close};
use tenure::{Result, npy};
use tenure_tests::{device, noise, values};

#[test]
fn arrays_of_any_strides_go_in_and_come_out() -> Result<()> {
    let (device, array) = (device(), Array::from_shape_fn((3, 4), |(row, column)| (10 * row + column) as f32));
    for view in [array.view(), array.t(), array.slice(s![..;-1, 1..;2]), array.slice(s![..0, ..])] {
        assert_eq!(Tensor::from_ndarray(&view, &device).t().to_ndarray::<f32>()?, view.t().into_dyn());
    }
    Ok(())
}

fn npy_file(header: &str, data: &[u8]) -> Vec<u8> {
    [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn npy_files_keep_each_dtype_and_are_read_in_any_order() -> Result<()> {
    let (device, file) = (device(), tempfile::NamedTempFile::new().unwrap());
    for shape in [&[2, 3][..], &[], &[0, 2]] {
        for dtype in [DType::F32, DType::F16, DType::I32, DType::Bool] {
            let saved = (noise(shape, &device) * 5.0).round().to_dtype(dtype);
            npy::save(&file, &saved)?;
            check_close(&npy::load(&file, &device)?, &saved, Tolerance::EXACT)?;
        }
    }
    let load = |descr: &str, shape: &str, data: &[u8]| {
        std::fs::write(
            &file,
            npy_file(&format!("{{'descr': {descr}, 'fortran_order': True, 'shape': {shape}, }}\n"), data),
        )
        .unwrap();
        npy::load(&file, &device)
    };
    assert_eq!(values(&load("'>i2'", "(2, 2)", &[0, 1, 0, 2, 0, 3, 1, 0])?)?, [1.0, 3.0, 2.0, 256.0]);
    let refusals = [
        (load("'<i8'", "(1,)", &(1i64 << 40).to_le_bytes()), "does not fit i32"),
        (load("'<f4'", "(1000000000,)", &[0; 4]), "but it has 4"),
        (load("'<f4'", "(4294967296, 4294967296)", &[]), "its shape"),
        (load("'<c8'", "()", &[0; 8]), "no tensor holds"),
        (load(&"[".repeat(3000), "()", &[]), "records"),
    ];
    for (refusal, cause) in refusals {
        let text = refusal.unwrap_err().to_string();
        assert!(text.contains(cause) && text.contains(file.path().to_str().unwrap()), "{text}");
    }
    Ok(())
}
