//! `#[derive(Module)]`. Programs use it through the `tenure` crate.

use proc_macro::TokenStream;
use proc_macro2::{Span, TokenStream as Tokens};
use quote::{format_ident, quote};
use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Field, Fields, Ident, Member, Type, Variant, parse_macro_input, parse_quote};

/// Implements `Module` for a struct or an enum by visiting its fields, which name the parameters as in PyTorch:
/// `encoder.0.weight`. A variant that just wraps one module adds nothing to the names, so a `Vec` of such an enum is a
/// `ModuleList` of several types.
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

/// A field's name, variable and type.
type Part<'a> = (String, Ident, &'a Type);

/// A pattern that binds each part of a struct or a variant, and those parts.
fn parts<'a>(path: &Tokens, fields: &'a Fields) -> syn::Result<(Tokens, Vec<Part<'a>>)> {
    let (mut bindings, mut parts) = (Vec::new(), Vec::new());
    for (member, field) in fields.members().zip(fields) {
        if !is_skipped(field)? {
            let variable = format_ident!("part_{}", parts.len(), span = Span::mixed_site());
            bindings.push(quote!(#member: #variable));
            let name = match member {
                Member::Named(name) => name.unraw().to_string(),
                Member::Unnamed(position) => position.index.to_string(),
            };
            parts.push((name, variable, &field.ty));
        }
    }
    Ok((quote!(#path { #(#bindings,)* .. }), parts))
}

fn expand(mut input: DeriveInput) -> syn::Result<Tokens> {
    let (forms, is_enum): (Vec<_>, _) = match &input.data {
        Data::Struct(data) => (vec![(quote!(Self), &data.fields)], false),
        Data::Enum(data) => {
            (data.variants.iter().map(|Variant { ident, fields, .. }| (quote!(Self::#ident), fields)).collect(), true)
        }
        Data::Union(_) => return Err(syn::Error::new_spanned(&input.ident, "`Module` cannot be derived for a union")),
    };
    let (mut visits, mut switches) = (Vec::new(), Vec::new());
    for (path, fields) in forms {
        let (pattern, parts) = parts(&path, fields)?;
        for (_, _, part_type) in &parts {
            if input.generics.type_params().next().is_some() {
                input.generics.make_where_clause().predicates.push(parse_quote!(#part_type: ::tenure::nn::Module));
            }
        }
        let (names, variables): (Vec<_>, Vec<_>) =
            parts.into_iter().map(|(name, variable, _)| (name, variable)).unzip();
        visits.push(match fields {
            Fields::Unnamed(_) if is_enum && fields.len() == 1 => {
                quote!(#pattern => { #(::tenure::nn::Module::visit(#variables, visitor);)* })
            }
            _ => quote!(#pattern => { #(visitor.child(#names, #variables);)* }),
        });
        switches.push(quote!(#pattern => { #(::tenure::nn::Module::set_training(#variables, training);)* }));
    }
    let name = &input.ident;
    let (generics, arguments, bounds) = input.generics.split_for_impl();
    Ok(quote! {
        impl #generics ::tenure::nn::Module for #name #arguments #bounds {
            fn visit(&self, visitor: &mut ::tenure::nn::Visitor) {
                match self { #(#visits)* }
            }

            fn set_training(&mut self, training: bool) {
                match self { #(#switches)* }
            }
        }
    })
}
