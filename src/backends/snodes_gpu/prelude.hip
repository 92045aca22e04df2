// Every difference between hipRTC and NVRTC is here. The printer's text is the same for both.
typedef bool u1;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;
typedef char* pointer;

#define INLINE static __device__ inline __attribute__((always_inline))
#define OUTLINE static __device__ __attribute__((noinline))

template <class To, class From> INLINE To bit_cast(From from) {
  union { From from; To to; } both = {from};
  return both.to;
}

template <class T, int N, int Alignment> struct alignas(Alignment) Pack { T at[N]; };

#if defined(__HIP_DEVICE_COMPILE__) || defined(__HIPCC_RTC__)
#define RESIDENT(team, teams) __launch_bounds__(team)
template <class T> INLINE T load_coherent(T* from) {
  return __scoped_atomic_load_n(from, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
}
template <class T> INLINE T load_unchanging(T* from) { return *from; }
INLINE u1 any_in_lockstep(u1 condition) { return __any(condition); }
INLINE i32 own_lane() { return __lane_id(); }
INLINE u64 running_lanes() { return __ballot(1); }
INLINE u64 lanes_where(u64, u1 condition) { return __ballot(condition); }
INLINE i32 from_lane(u64, i32 x, i32 lane) { return __builtin_amdgcn_readlane(x, lane); }
INLINE i32 lane_count() { return __builtin_amdgcn_wavefrontsize(); }
INLINE i32 across(i32 x, i32 step) { return __builtin_amdgcn_ds_bpermute((own_lane() ^ step) * 4, x); }
template <class T> INLINE T rounded_product(T a, T b) {
#pragma clang fp contract(off)
  return a * b;
}
INLINE f32 quick_sqrt(f32 x) { return __builtin_amdgcn_sqrtf(x); }
INLINE f32 reciprocal(f32 x) { return __builtin_amdgcn_rcpf(x); }
// Or the compiler would fuse a conversion with the arithmetic beside it, and round otherwise than elsewhere.
INLINE f32 opaque(f32 x) { asm("" : "+v"(x)); return x; }
INLINE u16 to_half(f32 x) { return bit_cast<u16>((_Float16)opaque(x)); }
INLINE f32 from_half(u16 bits) { return opaque(bit_cast<_Float16>(bits)); }
INLINE i32 may_have_wrapped(i32 x) { return x; }
INLINE pointer block_at(pointer pool, i32 slot, i32 size) { return pool + (i64)slot * size; }
INLINE i32 saturate(f32 x) {
  return x >= 2147483648.0f ? 2147483647 : x <= -2147483648.0f ? -2147483647 - 1 : x == x ? (i32)x : 0;
}
#else
#define RESIDENT(team, teams) __launch_bounds__(team, teams)
template <class T> INLINE T load_coherent(T* from) { return *(volatile T*)from; }
template <class T> INLINE T load_unchanging(T* from) { return __ldg(from); }
template <class T, int N, int Alignment> INLINE auto load_unchanging(Pack<T, N, Alignment>* from) {
  Pack<T, N, Alignment> found;
  for (i32 n = 0; n < N; ++n) found.at[n] = __ldg(from->at + n);
  return found;
}
INLINE u1 any_in_lockstep(u1 condition) { return __any_sync(__activemask(), condition); }
INLINE i32 own_lane() { return threadIdx.x % 32; }
INLINE u64 running_lanes() { return __activemask(); }
INLINE u64 lanes_where(u64 running, u1 condition) { return __ballot_sync(running, condition); }
INLINE i32 from_lane(u64 running, i32 x, i32 lane) { return __shfl_sync(running, x, lane); }
INLINE i32 lane_count() { return 32; }
INLINE i32 across(i32 x, i32 step) { return __shfl_xor_sync(~0u, x, step); }
INLINE f32 rounded_product(f32 a, f32 b) { return __fmul_rn(a, b); }
INLINE f64 rounded_product(f64 a, f64 b) { return __dmul_rn(a, b); }
INLINE f32 quick_sqrt(f32 x) { asm("sqrt.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE f32 reciprocal(f32 x) { asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE u16 to_half(f32 x) { u16 bits; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); return bits; }
INLINE f32 from_half(u16 bits) { f32 x; asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits)); return x; }
INLINE i32 may_have_wrapped(i32 x) { asm("mov.b32 %0, %0;" : "+r"(x)); return x; }  // See wrapping.py.
// Or the compiler would add the pool's start last, with two more instructions for each access.
INLINE pointer block_at(pointer pool, i32 slot, i32 size) {
  asm("mad.wide.s32 %0, %1, %2, %0;" : "+l"(pool) : "r"(slot), "r"(size));
  __builtin_assume(__isGlobal(pool));
  return pool;
}
INLINE i32 saturate(f32 x) { return __float2int_rz(x); }
#endif
INLINE f32 quick_exp(f32 x) { return __expf(x); }
INLINE f64 quick_exp(f64 x) { return exp(x); }
INLINE f64 quick_sqrt(f64 x) { return sqrt(x); }
INLINE f64 reciprocal(f64 x) { return 1 / x; }

INLINE i32 compare_and_swap(i32* at, i32 expected, i32 wanted) { return atomicCAS(at, expected, wanted); }
INLINE u32 compare_and_swap(u32* at, u32 expected, u32 wanted) { return atomicCAS(at, expected, wanted); }
INLINE u64 compare_and_swap(u64* at, u64 expected, u64 wanted) { return atomicCAS(at, expected, wanted); }
INLINE i64 compare_and_swap(i64* at, i64 expected, i64 wanted) {
  return atomicCAS((u64*)at, (u64)expected, (u64)wanted);
}

// The last of the threads in lockstep leads, and makes one atomic for those that have its address.
struct Crowd {
  u64 running;
  i32 leader;
  u1 has_me, follows;
  __device__ Crowd(void* at) : running(running_lanes()), leader(63 - __clzll(running)) {
    i32 low = (u64)at, high = (u64)at >> 32;
    has_me = (leaders(low) == low) & (leaders(high) == high);
    follows = has_me && own_lane() != leader;
  }
  __device__ i32 leaders(i32 x) { return from_lane(running, x, leader); }
};
INLINE i32 add_together(i32* at, i32 step) {
  Crowd crowd(at);
  u64 members = lanes_where(crowd.running, crowd.has_me);
  i32 old = crowd.follows ? 0 : atomicAdd(at, crowd.has_me ? step * (i32)__popcll(members) : step);
  u32 first = crowd.leaders(old);
  return crowd.has_me ? first + step * (i32)__popcll(members & ((1ull << own_lane()) - 1)) : old;
}
INLINE i32 max_together(i32* at, i32 x) {
  Crowd crowd(at);
  i32 old = crowd.follows ? 0 : atomicMax(at, x);
  i32 now = crowd.leaders(old > x ? old : x);
  return !crowd.follows ? old : x > now ? atomicMax(at, x) : now;
}
INLINE i32 swap_together(i32* at, i32 expected, i32 wanted) {
  Crowd crowd(at);
  i32 old = crowd.follows ? 0 : atomicCAS(at, expected, wanted);
  i32 now = crowd.leaders(old == expected ? wanted : old);
  return crowd.follows ? now : old;
}

// Whether this thread must make its atomic. If all have one address, the leader makes one with their total.
template <class T, class Combine> INLINE u1 pool_operands(T* at, T& x, Combine combine) {
  Crowd crowd(at);
  if (__popcll(lanes_where(crowd.running, crowd.has_me)) != lane_count()) return true;
  for (i32 step = 1; step < lane_count(); step *= 2) {
    auto words = bit_cast<Pack<i32, sizeof(T) / 4, 4>>(x);
    for (i32& word : words.at) word = across(word, step);
    x = combine(x, bit_cast<T>(words));
  }
  return !crowd.follows;
}

// An update that the hardware lacks, on the word that holds the value. No thread waits for another.
// With `Glances`, one that would change nothing is left out.
template <class Word, class Bits, u1 Glances = false, class T, class Change> INLINE T retry(T* at, Change change) {
  u32 skipped = (u64)at % sizeof(Word), shift = 8 * skipped;
  Word* word = (Word*)((char*)at - skipped);
  for (Word seen = load_coherent(word);;) {
    Word expected = seen;
    Bits old = (Bits)(seen >> shift), wanted = bit_cast<Bits>((T)change(bit_cast<T>(old)));
    if (Glances && wanted == old) return bit_cast<T>(old);
    seen = compare_and_swap(word, expected, expected ^ ((Word)(Bits)(old ^ wanted) << shift));
    if (seen == expected) return bit_cast<T>(old);
  }
}

template <class T> INLINE T compare_and_swap(T* at, T expected, T wanted) {  // Of 8 or 16 bits.
  return retry<u32, T>(at, [=](T old) { return old == expected ? wanted : old; });
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 600
INLINE f64 atomicAdd(f64* at, f64 x) { return retry<u64, u64>(at, [=](f64 old) { return old + x; }); }
#endif

// Only sm_90 and later add several floats in one atomic.
INLINE void atomic_add_floats(f32* at, f32 a, f32 b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  atomicAdd((float2*)at, make_float2(a, b));
#else
  atomicAdd(at, a);
  atomicAdd(at + 1, b);
#endif
}
INLINE void atomic_add_floats(f32* at, f32 a, f32 b, f32 c, f32 d) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  atomicAdd((float4*)at, make_float4(a, b, c, d));
#else
  atomic_add_floats(at, a, b);
  atomic_add_floats(at + 2, c, d);
#endif
}

// See trades.py. Nothing is added where there is no address.
template <class T, int Width> struct Term {
  T* at;
  T x[Width];
  __device__ void add() const {
    if constexpr (Width == 4) atomic_add_floats(at, x[0], x[1], x[2], x[3]);
    else if constexpr (Width == 2) atomic_add_floats(at, x[0], x[1]);
    else atomicAdd(at, x[0]);
  }
};

#ifdef __CUDA_ARCH__
template <class Each> INLINE void hold(Each& place, Each term) { place = term; }
// Any two threads may swap any terms, so one whose partner is not running just keeps its own.
template <class T, int Width> INLINE void swap_terms(Term<T, Width>& low, Term<T, Width>& high, u32 running, i32 step) {
  u1 is_upper = own_lane() & step, has_partner = running >> (own_lane() ^ step) & 1;
  Term<T, Width> sent = is_upper ? low : high;
  sent.at = (T*)__shfl_xor_sync(running, (u64)sent.at, step);
  for (T& x : sent.x) x = __shfl_xor_sync(running, x, step);
  low = has_partner && is_upper ? sent : low;
  high = has_partner && !is_upper ? sent : high;
}
// It is out of line because a copy for each trade takes seconds to compile.
template <class Each, class... Others> OUTLINE void add_traded(Each first, Others... others) {
  constexpr i32 count = 1 + sizeof...(others), all = count > 8 ? 16 : count > 4 ? 8 : count > 2 ? 4 : 2;
  Each terms[all] = {first, others...};
  u32 running = running_lanes(), start = (u64)first.at;
  u1 is_beside_next = __shfl_down_sync(running, start, 1) - start == sizeof(first.x);
  if (2 * __popc(lanes_where(running, is_beside_next)) <= __popc(running)) {
#pragma unroll
    for (i32 step = 1; step < all; step *= 2) {
#pragma unroll
      for (i32 n = 0; n < all; ++n) {
        if (!(n & step)) swap_terms(terms[n], terms[n + step], running, step);
      }
    }
  }
#pragma unroll
  for (auto& term : terms) {
    if (!term.at) continue;
    __builtin_assume(__isGlobal(term.at));
    term.add();
  }
}
#else
template <class Each> INLINE void hold(Each&, Each term) { term.add(); }
template <class... Each> INLINE void add_traded(Each...) {}
#endif
