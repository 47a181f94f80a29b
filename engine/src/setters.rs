/// Gives an options struct a chainable setter for each field, since users cannot write a struct
/// literal of a type that may grow. Fields after the `;` take anything that converts.
macro_rules! setters {
    ($options:ident $(<$life:lifetime>)? {
        $($plain:ident: $plain_type:ty),* $(; $($converted:ident: $converted_type:ty),*)?
    }) => {
        impl$(<$life>)? $options$(<$life>)? {
            $(
                #[doc = concat!("Sets [`", stringify!($plain), "`](#structfield.", stringify!($plain), ").")]
                #[must_use]
                pub fn $plain(mut self, $plain: $plain_type) -> Self {
                    self.$plain = $plain;
                    self
                }
            )*
            $($(
                #[doc = concat!("Sets [`", stringify!($converted), "`](#structfield.", stringify!($converted), ").")]
                #[must_use]
                pub fn $converted(mut self, $converted: impl Into<$converted_type>) -> Self {
                    self.$converted = $converted.into();
                    self
                }
            )*)?
        }
    };
}
