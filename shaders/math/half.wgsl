// Kernels compute in f32, and f16 is only a way to store.

// The nearest f16, and of two the even one. A driver's own conversion may round towards zero, which would hide an
// overflow from loss scaling, or be optimised away.
fn f32_to_f16(x: f32) -> f32 {
    let size = magnitude(x);
    let normal = (size + 0xfffu + ((size >> 13u) & 1u)) & ~0x1fffu;
    let subnormal = bitcast<u32>(round(abs(x) * 0x1p24f) * 0x1p-24f);
    let rounded = select(select(normal, subnormal, size < 0x38800000u), 0x7f800000u, size >= 0x477ff000u);
    return from_bits(select(rounded, 0x7fc00000u, is_nan(x)) | sign_bit(x));
}

fn i32_to_f16(x: i32) -> f32 { return f32_to_f16(f32(x)); }
