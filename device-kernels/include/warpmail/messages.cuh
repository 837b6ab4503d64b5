// The types that can cross the bus, and how they describe their layout.
#pragma once

#include <type_traits>

#include "views.cuh"

namespace warpmail {

// Rust's `()`: an input, output, state or parameter that holds nothing.
struct Nothing {};

// Rust's `[T; N]`, like a plain array, but it can be assigned and returned.
template <class T, size_t N>
struct Array {
    T elements[N];

    WARPMAIL_INLINE T& operator[](size_t index) { return elements[index]; }
    WARPMAIL_INLINE const T& operator[](size_t index) const { return elements[index]; }
};

namespace detail {

template <class T>
constexpr size_t size_of = std::is_same_v<T, Nothing> ? 0 : sizeof(T);

// Writes the manifest. What does not fit is only counted.
struct Text {
    char* out;
    uint32_t capacity, len;

    WARPMAIL_INLINE void letter(char letter) {
        if (len < capacity) out[len] = letter;
        len++;
    }
    __device__ __noinline__ void words(const char* text) {
        while (*text) letter(*text++);
    }
    __device__ __noinline__ void number(uint64_t number) {
        uint64_t unit = 1;
        while (unit <= number / 10) unit *= 10;
        for (; unit > 0; unit /= 10) letter('0' + number / unit % 10);
    }
    template <class Integer>
    WARPMAIL_INLINE void integer(Integer value) {
        const bool negative = std::is_signed_v<Integer> && static_cast<int64_t>(value) < 0;
        if (negative) letter('-');
        number(negative ? 0 - static_cast<uint64_t>(value) : static_cast<uint64_t>(value));
    }
    // Writes the first of the comma-separated `names`, and returns the rest.
    __device__ __noinline__ const char* name(const char* names) {
        for (; *names && *names != ','; names++) {
            if (*names != ' ') letter(*names);
        }
        return names + 1;
    }
};

// `is_message` says whether T can cross the bus, and if so `describe` writes it in the manifest's grammar.
template <class T, class = void>
struct Layout {
    static constexpr bool is_message = false;
    static __device__ void describe(Text&) {}
};

template <class T>
constexpr bool is_number = std::is_same_v<T, float> || std::is_same_v<T, double> ||
                           (std::is_integral_v<T> && sizeof(T) <= 8 && !std::is_same_v<T, bool> &&
                            !std::is_same_v<T, char>);

template <class T>
struct Layout<T, std::enable_if_t<is_number<T>>> {
    static constexpr bool is_message = true;
    static __device__ void describe(Text& text) {
        text.letter(std::is_floating_point_v<T> ? 'f' : std::is_signed_v<T> ? 'i' : 'u');
        text.number(8 * sizeof(T));
    }
};

template <>
struct Layout<Nothing> {
    static constexpr bool is_message = true;
    static __device__ void describe(Text& text) { text.words("{}0"); }
};

template <class T, size_t N>
struct Layout<T[N]> {
    static constexpr bool is_message = Layout<T>::is_message && size_of<T> > 0;
    static __device__ void describe(Text& text) {
        text.letter('[');
        Layout<T>::describe(text);
        text.letter(';');
        text.number(N);
        text.letter(']');
    }
};

template <class T, size_t N>
struct Layout<Array<T, N>> : Layout<T[N]> {};

// A struct for which WARPMAIL_MESSAGE has declared `warpmail_fields`.
template <class T>
struct Layout<T, std::void_t<decltype(warpmail_fields(static_cast<T**>(nullptr)))>> {
    static constexpr bool is_message = true;
    static __device__ __noinline__ void describe(Text& text) {
        using Fields = decltype(warpmail_fields(static_cast<T**>(nullptr)));
        // Only the fields' addresses are taken, so any aligned address will do for the value.
        aligned<Fields>(text.out)->warpmail_describe(text);
    }
};

template <class T>
__device__ void describe(Text& text) {
    static_assert(Layout<T>::is_message,
                  "this type cannot be sent to or from the GPU: use fixed-width integers, floats, "
                  "arrays, or a struct declared with WARPMAIL_MESSAGE");
    Layout<T>::describe(text);
}

template <class... Field>
struct FieldTypes {
    static constexpr bool are_messages = (Layout<Field>::is_message && ...);
    static constexpr size_t bytes = (size_of<Field> + ...);
};

template <class... Field>
__host__ __device__ FieldTypes<Field...> field_types(Field&...);

template <class T, class... Field>
__device__ void describe_struct(Text& text, T& value, const char* names, Field&... fields) {
    text.letter('{');
    ((names = text.name(names), text.letter('@'),
      text.number(reinterpret_cast<char*>(&fields) - reinterpret_cast<char*>(&value)), text.letter(':'),
      Layout<Field>::describe(text), text.letter(',')),
     ...);
    text.letter('}');
    text.number(sizeof(T));
}

}  // namespace detail
}  // namespace warpmail

// Makes the struct `Type` a message. Name every field, in order. Use it in the struct's namespace.
//
// Inside a struct derived from `Type`, the list of names is a list of the fields themselves, so
// the compiler supplies each type and offset.
#define WARPMAIL_MESSAGE(Type, ...)                                                                     \
    struct warpmail_fields_of_##Type : Type {                                                           \
        auto warpmail_types() -> decltype(::warpmail::detail::field_types(__VA_ARGS__));                \
        __device__ void warpmail_describe(::warpmail::detail::Text& warpmail_text) {                    \
            ::warpmail::detail::describe_struct(warpmail_text, *this, #__VA_ARGS__, __VA_ARGS__);       \
        }                                                                                               \
    };                                                                                                  \
    warpmail_fields_of_##Type warpmail_fields(Type**);                                                  \
    using warpmail_types_of_##Type = decltype(warpmail_fields(static_cast<Type**>(nullptr)).warpmail_types()); \
    static_assert(warpmail_types_of_##Type::are_messages,                                               \
                  #Type " has a field that cannot be sent to the GPU, such as a pointer or a bool: "    \
                        "use fixed-width integers, floats, arrays and other messages");                 \
    static_assert(warpmail_types_of_##Type::bytes == sizeof(Type),                                      \
                  #Type " has padding, or a field that is not listed: order its fields from largest "   \
                        "to smallest, and fill any gap with a field of your own");                      \
    static_assert(std::is_trivially_copyable_v<Type> && alignof(Type) <= 16,                            \
                  #Type " must be trivially copyable and aligned to at most 16 bytes")
