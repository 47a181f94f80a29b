// Reads the octet at `first` of a row of `$width` that begins at `start`: its bits, and later its values. Those past the row's end are zero.

fn fetch_octet_of_$name(start: u32, first: u32) -> Octet {
    var bits = Octet();
    if !IN_OCTETS {
        for (var e = 0u; e < PER_VECTOR; e++) { bits[e / 4u][e % 4u] = element_of_$name(start + min(first + e, $width - 1u)); }
        return bits;
    }
    let at = (params.$name_at + start + min(first, $width - PER_VECTOR)) / PER_VECTOR;
    if $upper_TYPE == F16 { return Octet($name_quads[at], vec4f()); }
    return Octet($name_quads[2u * at], $name_quads[2u * at + 1u]);
}

fn widen_octet_of_$name(bits: Octet, first: u32, is_wanted: bool) -> Octet {
    if IN_OCTETS {
        let own = either(Octet(), bits, is_wanted && first < $width);
        return either(own, floats_of(own[0]), $upper_TYPE == F16);
    }
    let end = vec4u(select(0u, $width, is_wanted));
    return Octet(select(vec4f(), bits[0], first + IN_QUAD < end), select(vec4f(), bits[1], first + 4u + IN_QUAD < end));
}
