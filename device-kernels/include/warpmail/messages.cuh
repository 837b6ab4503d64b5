// The types that can cross the bus, and how they describe their layout.
#pragma once

#include <type_traits>
#include <utility>

#include "targets.cuh"

// Whoever uses these includes <cuda_fp16.h> or <cuda_bf16.h>.
struct __half;
struct __nv_bfloat16;

namespace warpmail {

// Rust's `()`: an input, output, state or parameter that holds nothing.
struct Nothing {};

// Rust's `[T; N]`, like a plain array, but it can be assigned and returned.
template <class T, size_t N>
struct Array {
    T elements[N];

    WARPMAIL_BOTH_INLINE T& operator[](size_t index) { return elements[index]; }
    WARPMAIL_BOTH_INLINE const T& operator[](size_t index) const { return elements[index]; }
};

// Rust's `char`: a Unicode scalar value.
struct RustChar {
    uint32_t value;
};

namespace detail {

template <class T>
constexpr size_t size_of = std::is_same_v<T, Nothing> ? 0 : sizeof(T);

// Writes the manifest. What does not fit is only counted.
struct Text {
    char* out;
    uint32_t capacity, len;

    WARPMAIL_BOTH_INLINE void letter(char letter) {
        if (len < capacity) out[len] = letter;
        len++;
    }
    WARPMAIL_BOTH_CALLED void words(const char* text) {
        while (*text) letter(*text++);
    }
    WARPMAIL_BOTH_CALLED void number(uint64_t number) {
        uint64_t unit = 1;
        while (unit <= number / 10) unit *= 10;
        for (; unit > 0; unit /= 10) letter('0' + number / unit % 10);
    }
    template <class Integer>
    WARPMAIL_BOTH_INLINE void integer(Integer value) {
        const bool negative = std::is_signed_v<Integer> && static_cast<int64_t>(value) < 0;
        if (negative) letter('-');
        number(negative ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value));
    }
    // Writes the first of the comma-separated `names`, and returns the rest.
    WARPMAIL_BOTH_CALLED const char* name(const char* names) {
        while (*names == ' ') names++;
        // `Side::Buy` is `Buy`, and `_0` is the first field of a tuple.
        for (const char* next = names; *next && *next != ','; next++) {
            if (*next == ':') names = next + 1;
        }
        if (names[0] == '_' && names[1] >= '0' && names[1] <= '9') names++;
        for (; *names && *names != ','; names++) {
            if (*names != ' ') letter(*names);
        }
        return names + 1;
    }
};

// The layout of a type that has no padding and no invalid value.
struct Plain {
    // Whether the type can cross the bus. If so, `describe` writes it in the manifest's grammar.
    static constexpr bool is_message = true;
    static constexpr bool is_plain = true;

    // Whether the bytes of `value` are a value of the type. Padding is ignored.
    static WARPMAIL_BOTH_INLINE bool is_valid(const void*) { return true; }
    // Zeroes the padding of `value`.
    static WARPMAIL_BOTH_INLINE void clear_padding(void*) {}
};

template <class T, class = void>
struct Layout : Plain {
    static constexpr bool is_message = false;
    static WARPMAIL_BOTH void describe(Text&) {}
};

template <class T>
constexpr bool is_number = std::is_same_v<T, float> || std::is_same_v<T, double> ||
                           (std::is_integral_v<T> && sizeof(T) <= 8 && !std::is_same_v<T, bool> &&
                            !std::is_same_v<T, char>);

template <class T>
struct Layout<T, std::enable_if_t<is_number<T>>> : Plain {
    static WARPMAIL_BOTH void describe(Text& text) {
        text.letter(std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u');
        text.number(8 * sizeof(T));
    }
};

#define WARPMAIL_NAMED(Type, name)                                        \
    template <>                                                           \
    struct Layout<Type> : Plain {                                         \
        static WARPMAIL_BOTH void describe(Text& text) { text.words(name); } \
    }
WARPMAIL_NAMED(Nothing, "{}0");
WARPMAIL_NAMED(__half, "f16");
WARPMAIL_NAMED(__nv_bfloat16, "bf16");
WARPMAIL_NAMED(__int128_t, "i128");
WARPMAIL_NAMED(__uint128_t, "u128");
#undef WARPMAIL_NAMED

// The bits at `place`, whatever the type there allows.
template <class Bits>
WARPMAIL_BOTH_INLINE Bits bits_at(const void* place) {
    Bits bits;
    memcpy(&bits, __builtin_assume_aligned(place, sizeof(Bits)), sizeof(Bits));
    return bits;
}

template <>
struct Layout<bool> : Plain {
    static constexpr bool is_plain = false;
    static WARPMAIL_BOTH void describe(Text& text) { text.words("bool"); }
    static WARPMAIL_BOTH_INLINE bool is_valid(const void* value) { return bits_at<uint8_t>(value) <= 1; }
};

template <>
struct Layout<RustChar> : Plain {
    static constexpr bool is_plain = false;
    static WARPMAIL_BOTH void describe(Text& text) { text.words("char"); }
    static WARPMAIL_BOTH_INLINE bool is_valid(const void* value) {
        const uint32_t bits = bits_at<uint32_t>(value);
        return bits < 0xd800 || (bits >= 0xe000 && bits < 0x110000);
    }
};

template <class T, size_t N>
struct Layout<T[N]> {
    static constexpr bool is_message = Layout<T>::is_message && size_of<T> > 0;
    static constexpr bool is_plain = Layout<T>::is_plain;

    static WARPMAIL_BOTH void describe(Text& text) {
        text.letter('[');
        Layout<T>::describe(text);
        text.letter(';');
        text.number(N);
        text.letter(']');
    }
    static WARPMAIL_BOTH_INLINE bool is_valid(const void* value) {
        bool all = true;
        for (size_t at = 0; !is_plain && at < N; at++) all &= Layout<T>::is_valid(static_cast<const T*>(value) + at);
        return all;
    }
    static WARPMAIL_BOTH_INLINE void clear_padding(void* value) {
        for (size_t at = 0; !is_plain && at < N; at++) Layout<T>::clear_padding(static_cast<T*>(value) + at);
    }
};

template <class T, size_t N>
struct Layout<Array<T, N>> : Layout<T[N]> {};

// Zeroes the bytes of `value` from offset `from` to offset `to`.
WARPMAIL_BOTH_INLINE void clear(void* value, size_t from, size_t to) {
    if (from < to) memset(static_cast<char*>(value) + from, 0, to - from);
}

WARPMAIL_BOTH_INLINE size_t offset_in(const void* value, const void* field) {
    return static_cast<const char*>(field) - static_cast<const char*>(value);
}

// The braces make an array take one initialiser, and nvcc remarks on them around any other field.
#ifdef __CUDACC__
#pragma nv_diagnostic push
#pragma nv_diag_suppress 991
#endif
template <class Void, class T, class... Field>
constexpr bool starts_with = false;
template <class T, class... Field>
constexpr bool starts_with<std::void_t<decltype(T{{std::declval<Field>()}...})>, T, Field...> = true;

template <class Void, class T, class... Field>
constexpr bool has_more = false;
template <class T, class... Field>
constexpr bool has_more<std::void_t<decltype(T{{std::declval<Field>()}..., {}})>, T, Field...> = true;
#ifdef __CUDACC__
#pragma nv_diagnostic pop
#endif

template <class... Field>
struct FieldTypes {
    static constexpr size_t count = sizeof...(Field);
    static constexpr bool are_messages = (Layout<Field>::is_message && ...);
    static constexpr bool are_plain = (Layout<Field>::is_plain && ...);
    static constexpr size_t bytes = (size_of<Field> + ...);

    // Whether these are all the fields of T. One that is left out would be taken for padding.
    template <class T>
    static WARPMAIL_BOTH constexpr bool are_all_of() {
        if constexpr (bytes == sizeof(T)) {
            return true;
        } else {
            return std::is_aggregate_v<T> && starts_with<void, T, std::remove_all_extents_t<Field>...> &&
                   !has_more<void, T, std::remove_all_extents_t<Field>...>;
        }
    }
};

template <class... Field>
WARPMAIL_BOTH FieldTypes<Field...> field_types(Field&...);

// A struct for which WARPMAIL_MESSAGE has declared `warpmail_fields`.
template <class T>
struct Layout<T, std::void_t<decltype(warpmail_fields(static_cast<T**>(nullptr)))>> {
    using Fields = decltype(warpmail_fields(static_cast<T**>(nullptr)));
    using Types = decltype(std::declval<Fields>().warpmail_types());
    static constexpr bool is_message = true;
    static constexpr bool is_plain = Types::are_plain && Types::bytes == sizeof(T);

    static WARPMAIL_BOTH_CALLED void describe(Text& text) {
        // Only the fields' addresses are taken, so any aligned address will do for the value.
        Fields* value = aligned<Fields>(text.out);
        value->warpmail_visit([&](const char* names, auto&... fields) {
            text.letter('{');
            ((names = text.name(names), text.letter('@'), text.number(offset_in(value, &fields)), text.letter(':'),
              Layout<std::remove_reference_t<decltype(fields)>>::describe(text), text.letter(',')),
             ...);
            text.letter('}');
            text.number(sizeof(T));
        });
    }
    static WARPMAIL_BOTH_INLINE bool is_valid(const void* value) {
        return static_cast<Fields*>(const_cast<void*>(value))->warpmail_visit([](const char*, auto&... fields) {
            return (true & ... & Layout<std::remove_reference_t<decltype(fields)>>::is_valid(&fields));
        });
    }
    static WARPMAIL_BOTH_INLINE void clear_padding(void* value) {
        size_t end = 0;
        static_cast<Fields*>(value)->warpmail_visit([&](const char*, auto&... fields) {
            ((clear(value, end, offset_in(value, &fields)),
              Layout<std::remove_reference_t<decltype(fields)>>::clear_padding(&fields),
              end = offset_in(value, &fields) + size_of<std::remove_reference_t<decltype(fields)>>),
             ...);
        });
        clear(value, end, sizeof(T));
    }
};

template <class T>
WARPMAIL_BOTH void describe(Text& text) {
    static_assert(Layout<T>::is_message,
                  "this type cannot be sent to or from the GPU: use fixed-width integers, floats, bool, "
                  "arrays, or a type declared with WARPMAIL_MESSAGE, WARPMAIL_ENUM or WARPMAIL_VARIANTS");
    Layout<T>::describe(text);
}

}  // namespace detail
}  // namespace warpmail

// Declares `finder`, whose result is a struct derived from `Type`. Inside that, the list of names is
// a list of the fields themselves, so the compiler supplies each type and offset.
#define WARPMAIL_DETAIL_FIELDS(finder, Type, ...)                                                       \
    struct warpmail_fields_of_##Type : Type {                                                           \
        auto warpmail_types() -> decltype(::warpmail::detail::field_types(__VA_ARGS__));                \
        template <class WarpmailVisitor>                                                                \
        WARPMAIL_BOTH_INLINE auto warpmail_visit(WarpmailVisitor warpmail_visitor) {                    \
            return warpmail_visitor(#__VA_ARGS__, __VA_ARGS__);                                         \
        }                                                                                               \
    };                                                                                                  \
    warpmail_fields_of_##Type finder(Type**);                                                           \
    using warpmail_types_of_##Type = decltype(finder(static_cast<Type**>(nullptr)).warpmail_types());   \
    static_assert(warpmail_types_of_##Type::are_messages,                                               \
                  #Type " has a field that cannot be sent to the GPU, such as a pointer: "              \
                        "use fixed-width integers, floats, bool, arrays and other messages");           \
    static_assert(std::is_trivially_copyable_v<Type> && alignof(Type) <= 16,                            \
                  #Type " must be trivially copyable and aligned to at most 16 bytes")

// Makes the struct `Type` a message. Name every field, in order. Use it in the struct's namespace.
#define WARPMAIL_MESSAGE(Type, ...)                                                                     \
    WARPMAIL_DETAIL_FIELDS(warpmail_fields, Type, __VA_ARGS__);                                         \
    static_assert(warpmail_types_of_##Type::are_all_of<Type>(),                                         \
                  #Type " has a field that is not listed, or padding and a constructor or a base: "     \
                        "name every field, in order, of a plain struct")
