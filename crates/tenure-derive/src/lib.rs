//! `#[derive(Module)]`. Programs use it through the `tenure` crate.

use proc_macro::TokenStream;
use quote::quote;
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Field, Member, parse_macro_input, parse_quote};

/// Implements `Module` for a struct by visiting its fields, which name the parameters as in PyTorch:
/// `encoder.0.weight`.
///
/// Every field must be a `Module`, so that no parameter is left out by mistake. Numbers, bools and strings are modules
/// with nothing in them; mark any other field that holds no parameter `#[module(skip)]`.
#[proc_macro_derive(Module, attributes(module))]
pub fn derive_module(input: TokenStream) -> TokenStream {
    expand(parse_macro_input!(input)).unwrap_or_else(syn::Error::into_compile_error).into()
}

fn is_skipped(field: &Field) -> syn::Result<bool> {
    let mut skipped = false;
    for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("module")) {
        attribute.parse_nested_meta(|meta| {
            skipped = meta.path.is_ident("skip");
            if skipped { Ok(()) } else { Err(meta.error("the only setting is `skip`")) }
        })?;
    }
    Ok(skipped)
}

fn expand(mut input: DeriveInput) -> syn::Result<proc_macro2::TokenStream> {
    let Data::Struct(data) = &input.data else {
        return Err(syn::Error::new_spanned(&input.ident, "`Module` can be derived only for a struct"));
    };
    let (mut members, mut names) = (Vec::new(), Vec::new());
    for (member, field) in data.fields.members().zip(&data.fields) {
        if is_skipped(field)? {
            continue;
        }
        if input.generics.type_params().next().is_some() {
            let field_type = &field.ty;
            input.generics.make_where_clause().predicates.push(parse_quote!(#field_type: ::tenure::nn::Module));
        }
        names.push(match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        });
        members.push(member);
    }
    let name = &input.ident;
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        impl #generics ::tenure::nn::Module for #name #arguments #bounds {
            fn visit(&self, visitor: &mut ::tenure::nn::Visitor) {
                #(visitor.child(#names, &self.#members);)*
            }

            fn set_training(&mut self, training: bool) {
                #(::tenure::nn::Module::set_training(&mut self.#members, training);)*
            }
        }
    })
}
