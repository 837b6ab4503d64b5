// Handlers for warpmail in CUDA C++17. docs/handlers-cuda.md is the guide.
//
//     #include <warpmail.cuh>
//     using namespace warpmail;
//
//     struct Order { float spot; float strike; };
//     WARPMAIL_MESSAGE(Order, spot, strike);
//
//     struct Pricing : Program {};
//
//     __device__ Status price(Thread<Pricing>&, const Order& order, float& quote) {
//         quote = fmaxf(order.spot - order.strike, 0.0f);
//         return ok;
//     }
//
//     WARPMAIL_PROGRAM(Pricing, WARPMAIL_OPERATION(Price, price))
//
// A handler's arguments give its operation's width and types. In this order:
//
//     context           Thread<P>&, Block<P>& or Grid<P>&
//     input             const T&, or Span<const T> for any length
//     output            T&, zeroed, or Reply<T> for any length
//     state, if used    P::State&
//     each buffer       In<T>, Out<T>, In2d<T> or Out2d<T>
//
// It returns a Status, or a FailureOr<E> if its operation has the error E.
//
// WARPMAIL_OPERATION(Name, handler, after) also runs `Status after(context&)` after each reply. If the
// handler takes the state, so does `after`.
//
// Nothing in warpmail::detail is stable.
#pragma once

#include "warpmail/contexts.cuh"
#include "warpmail/enums.cuh"
#include "warpmail/messages.cuh"
#include "warpmail/program.cuh"

// With these, the barriers of existing code, and of libraries included after this header, notice a
// thread that has failed a `require` instead of waiting for it.
#define __syncthreads() ::warpmail_sync()
#define __syncthreads_count(vote) ::warpmail::detail::count_votes(vote)
#define __syncthreads_or(vote) (__syncthreads_count(vote) != 0)
#define __syncthreads_and(vote) (__syncthreads_count(!(vote)) == 0)
