// Rust's enums, with and without data, as messages.
#pragma once

#include "messages.cuh"

namespace warpmail {

// Rust's `Option<T>`. `value` counts only if `is_some`.
template <class T>
struct RustOption {
    bool is_some;
    T value;
};

// Rust's `Result<T, E>`.
template <class T, class E>
struct RustResult {
    bool is_err;
    union {
        T value;
        E error;
    };
};

namespace detail {

// An enum whose tag is a `Tag` with one of these values. Each function takes the addresses of the
// variants' data, which are all the same.
template <class Tag, Tag... VALUE>
struct Choice {
    using Bits = std::make_unsigned_t<Tag>;
    static constexpr size_t count = sizeof...(VALUE);

    template <class... Data>
    static WARPMAIL_BOTH void describe(Text& text, const char* names, size_t offset, size_t size, Data*...) {
        text.letter('(');
        Layout<Tag>::describe(text);
        text.letter('@');
        text.number(offset);
        text.letter(':');
        ((names = text.name(names), text.letter('='), text.number(static_cast<Bits>(VALUE)), text.letter(':'),
          Layout<Data>::describe(text), text.letter(',')),
         ...);
        text.letter(')');
        text.number(size);
    }

    template <class... Data>
    static WARPMAIL_BOTH_INLINE bool is_valid(const void* value, const Data*... data) {
        const Tag tag = bits_at<Tag>(value);
        return (... || (tag == VALUE && Layout<Data>::is_valid(data)));
    }

    template <class... Data>
    static WARPMAIL_BOTH_INLINE void clear_padding(void* value, size_t size, Data*... data) {
        const Tag tag = bits_at<Tag>(value);
        (void)(... || (tag == VALUE && (clear(value, sizeof(Tag), offset_in(value, data)), Layout<Data>::clear_padding(data),
                                        clear(value, offset_in(value, data) + size_of<Data>, size), true)));
    }
};

// What WARPMAIL_ENUM makes of its list.
template <class Enum, Enum... VALUE>
struct Enumerators : Choice<std::underlying_type_t<Enum>, static_cast<std::underlying_type_t<Enum>>(VALUE)...> {
    static WARPMAIL_BOTH void describe_alone(Text& text, const char* names) {
        Enumerators::describe(text, names, sizeof(Enum), sizeof(Enum), (void(VALUE), static_cast<Nothing*>(nullptr))...);
    }
    static WARPMAIL_BOTH_INLINE bool has(const void* value) {
        using Tag = std::underlying_type_t<Enum>;
        return (... || (bits_at<Tag>(value) == static_cast<Tag>(VALUE)));
    }
};

template <class T>
using EnumeratorsOf = decltype(warpmail_enumerators(static_cast<T**>(nullptr)));

template <class T>
struct Layout<T, decltype(void(warpmail_enumerators(static_cast<T**>(nullptr))))> : Plain {
    static constexpr bool is_plain = false;

    static WARPMAIL_BOTH_CALLED void describe(Text& text) {
        EnumeratorsOf<T>::describe_alone(text, warpmail_names(static_cast<T**>(nullptr)));
    }
    static WARPMAIL_BOTH_INLINE bool is_valid(const void* value) { return EnumeratorsOf<T>::has(value); }
};

// The layout of an enum with data. `Variants::visit(value, visitor)` gives the visitor its Choice,
// the variants' names, and the addresses of their data.
template <class T, class Variants>
struct LayoutWithData {
    static constexpr bool is_message = true;
    static constexpr bool is_plain = false;

    static WARPMAIL_BOTH_CALLED void describe(Text& text) {
        // Only addresses are taken, so any aligned address will do for the value.
        T* value = aligned<T>(text.out);
        Variants::visit(value, [&](auto choice, const char* names, auto* first, auto*... others) {
            choice.describe(text, names, offset_in(value, first), sizeof(T), first, others...);
        });
    }
    static WARPMAIL_BOTH_INLINE bool is_valid(const void* value) {
        return Variants::visit(static_cast<T*>(const_cast<void*>(value)),
                               [&](auto choice, const char*, auto*... data) { return choice.is_valid(value, data...); });
    }
    static WARPMAIL_BOTH_INLINE void clear_padding(void* value) {
        Variants::visit(static_cast<T*>(value),
                        [&](auto choice, const char*, auto*... data) { choice.clear_padding(value, sizeof(T), data...); });
    }
};

// The variants of the structs for which WARPMAIL_VARIANTS has declared `warpmail_variants`.
struct DeclaredVariants {
    template <class T, class Visitor>
    static WARPMAIL_BOTH_INLINE auto visit(T* value, Visitor visitor) {
        using Fields = decltype(warpmail_variants(static_cast<T**>(nullptr)));
        return static_cast<Fields*>(value)->warpmail_visit([&](const char*, auto& tag, auto&... data) {
            using Tag = std::remove_reference_t<decltype(tag)>;
            return visitor(EnumeratorsOf<Tag>{}, warpmail_names(static_cast<Tag**>(nullptr)), &data...);
        });
    }
};

template <class T>
struct Layout<T, decltype(void(warpmail_variants(static_cast<T**>(nullptr))))>
    : LayoutWithData<T, DeclaredVariants> {};

struct StandardVariants {
    template <class T, class Visitor>
    static WARPMAIL_BOTH_INLINE auto visit(RustOption<T>* option, Visitor visitor) {
        return visitor(Choice<uint8_t, 0, 1>{}, "None,Some", reinterpret_cast<Nothing*>(&option->value), &option->value);
    }
    template <class T, class E, class Visitor>
    static WARPMAIL_BOTH_INLINE auto visit(RustResult<T, E>* result, Visitor visitor) {
        return visitor(Choice<uint8_t, 0, 1>{}, "Ok,Err", &result->value, &result->error);
    }
};

template <class T>
struct Layout<RustOption<T>> : LayoutWithData<RustOption<T>, StandardVariants> {
    static constexpr bool is_message = Layout<T>::is_message && size_of<T> > 0;
};

template <class T, class E>
struct Layout<RustResult<T, E>> : LayoutWithData<RustResult<T, E>, StandardVariants> {
    static constexpr bool is_message = Layout<T>::is_message && Layout<E>::is_message;
};

// Whether the first of these types is an enum that has an enumerator for each of the others.
template <class Types, class = void>
constexpr bool match_their_tag = false;
template <class Tag, class... Data>
constexpr bool match_their_tag<FieldTypes<Tag, Data...>, std::void_t<EnumeratorsOf<Tag>>> =
    EnumeratorsOf<Tag>::count == sizeof...(Data);

}  // namespace detail
}  // namespace warpmail

// Makes the enum `Type` a message. Name every enumerator, in order, as in `Side::Buy`. Use it in the
// enum's namespace.
#define WARPMAIL_ENUM(Type, ...)                                                 \
    WARPMAIL_BOTH_INLINE const char* warpmail_names(Type**) { return #__VA_ARGS__; } \
    ::warpmail::detail::Enumerators<Type, __VA_ARGS__> warpmail_enumerators(Type**)

// Makes the struct `Type` an enum with data. It has a tag, whose type has a WARPMAIL_ENUM, and then an
// anonymous union. Name the tag, and then the union's member for each enumerator, in order.
#define WARPMAIL_VARIANTS(Type, ...)                                                                       \
    WARPMAIL_DETAIL_FIELDS(warpmail_variants, Type, __VA_ARGS__);                                          \
    static_assert(::warpmail::detail::match_their_tag<warpmail_types_of_##Type>,                           \
                  #Type " needs a tag that has a WARPMAIL_ENUM, and then one member for each enumerator: " \
                        "use Nothing for a variant without data")
