// Declares one tensor, and hides its element type, packing and storage. Before including this, define TENSOR (the
// prefix of its names) and BINDING. Binding 0 is written, the others are read. ALWAYS_BUFFER marks what is no blob.
//
// A tensor is `outer` entries of `inner` positions. A quad is four neighbouring entries at one position; a run is
// neighbouring values in row-major order. Loads give zero for lanes past the end, so padding may hold anything.

#define OWN(name) JOIN(TENSOR, name)
#if !defined(ALWAYS_BUFFER) && (BINDING == 0 && defined(WRITES_IMAGE) || BINDING != 0 && defined(READS_IMAGES))
#define IS_IMAGE
#endif

CHOICE(100 + 10 * BINDING, OWN(ELEMENT));
CHOICE(101 + 10 * BINDING, OWN(PACK));
CHOICE(102 + 10 * BINDING, OWN(RUN));  // how many row-major values can be moved at once: 1, 4 or 8
FLAG(103 + 10 * BINDING, OWN(RAGGED)); // whether the last quad or pack is incomplete
PARAMETER(104 + 10 * BINDING, OWN(outer));
PARAMETER(105 + 10 * BINDING, OWN(inner));
PARAMETER(106 + 10 * BINDING, OWN(texels_across));
FLAG(107 + 10 * BINDING, OWN(REMAPPED));

#if BINDING == 0
#define VIEW(type, name) layout(binding = 0) buffer OWN(JOIN(name, block)) { type at[]; } OWN(name)
#else
#define VIEW(type, name) layout(binding = BINDING) readonly buffer OWN(JOIN(name, block)) { type at[]; } OWN(name)
#endif

#ifdef IS_IMAGE
#if BINDING == 0
layout(binding = 0) writeonly uniform uimage2D OWN(image);
#else
layout(binding = BINDING) uniform utexture2D OWN(texture);
#endif
// A texel is one quad, or one value of an unpacked tensor.
ivec2 OWN(texel)(int index) { return ivec2(modulo(index, OWN(texels_across)), quotient(index, OWN(texels_across))); }
#else
VIEW(uint, words);
VIEW(uvec2, words2);
VIEW(uvec4, words4);
#ifdef HAS_16_BIT_STORAGE
VIEW(uint16_t, shorts);
VIEW(float16_t, halves);
VIEW(f16vec4, halves4);
#endif
#endif

int OWN(quads)() { return divide_up(OWN(outer), 4); }

// Where a position of one pack lies, counted in packs.
#if BINDING == 0 || defined(ALWAYS_BUFFER)
int OWN(pack_index)(int pack, int position) { return pack * OWN(inner) + position; }
#else
#include "tensor_remap.glsl"
#endif

int OWN(value_index)(int entry, int position) {
    return OWN(pack_index)(quotient(entry, OWN(PACK)), position) * OWN(PACK) + modulo(entry, OWN(PACK));
}

int OWN(quad_index)(int quad, int position) {
    if (OWN(PACK) == 8) return OWN(pack_index)(quad >> 1, position) * 2 + (quad & 1);
    return OWN(pack_index)(quad, position);
}

#if BINDING == 0
#include "tensor_stores.glsl"
#else
#include "tensor_loads.glsl"
#endif

#undef ALWAYS_BUFFER
#undef BINDING
#undef IS_IMAGE
#undef OWN
#undef TENSOR
#undef VIEW
