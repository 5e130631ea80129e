//! Stand-ins for libibverbs, librdmacm, libmlx5 and libefa. They only translate: the model owns the
//! verbs rules.
#![allow(unsafe_code)]

mod absent;
