// The user's libncnn.so, opened at run time. Its objects stay opaque, since their layouts change between releases.
#include "system.h"

// What the C API makes of a net or a layer.
typedef struct {
  void* object;
} Wrapper;

// Of the C API, without their prefix `ncnn_`. Every release since 20221128 has them.
#define C_FUNCTIONS(F)                                                 \
  F(const char*, version, void)                                        \
  F(void*, allocator_create_pool_allocator, void)                      \
  F(void, allocator_destroy, void*)                                    \
  F(void, option_set_blob_allocator, void*, void*)                     \
  F(void, option_set_workspace_allocator, void*, void*)                \
  F(void, option_set_use_local_pool_allocator, void*, int)             \
  F(void*, mat_create, void)                                           \
  F(void*, mat_create_1d_elem, int, size_t, int, void*)                \
  F(void*, mat_create_2d_elem, int, int, size_t, int, void*)           \
  F(void*, mat_create_3d_elem, int, int, int, size_t, int, void*)      \
  F(void*, mat_create_4d_elem, int, int, int, int, size_t, int, void*) \
  F(void*, mat_clone, void*, void*)                                    \
  F(void, mat_destroy, void*)                                          \
  F(int, mat_get_dims, void*)                                          \
  F(int, mat_get_w, void*)                                             \
  F(int, mat_get_h, void*)                                             \
  F(int, mat_get_d, void*)                                             \
  F(int, mat_get_c, void*)                                             \
  F(int, mat_get_elempack, void*)                                      \
  F(size_t, mat_get_elemsize, void*)                                   \
  F(size_t, mat_get_cstep, void*)                                      \
  F(char*, mat_get_data, void*)                                        \
  F(void*, datareader_create_from_stdio, void*)                        \
  F(void, datareader_destroy, void*)                                   \
  F(Wrapper*, layer_create_by_type, const char*)                       \
  F(int, layer_get_support_vulkan, Wrapper*)                           \
  F(void, layer_destroy, Wrapper*)                                     \
  F(Wrapper*, net_create, void)                                        \
  F(char*, net_get_option, Wrapper*)                                   \
  F(int, net_load_param_datareader, Wrapper*, void*)                   \
  F(int, net_load_param_bin_datareader, Wrapper*, void*)               \
  F(int, net_load_model, Wrapper*, const char*)                        \
  F(void, net_destroy, Wrapper*)                                       \
  F(void*, extractor_create, Wrapper*)                                 \
  F(int, extractor_input_index, void*, int, void*)                     \
  F(void, extractor_destroy, void*)

// What the C API lacks. Its own `extract` unpacks the blob, which would count towards the layer's time.
#define CPP_FUNCTIONS(F)                                                            \
  F("_ZN4ncnn9Extractor7extractEiRNS_3MatEi", int, extract, void*, int, void*, int) \
  F("_ZN4ncnn9Extractor14set_light_modeEb", void, set_light_mode, void*, _Bool)     \
  F("_ZNK4ncnn3Net6layersEv", void***, layers, void*)                               \
  F("_ZN4ncnn17set_cpu_powersaveEi", int, set_cpu_powersave, int)                   \
  F("_ZN4ncnn13get_cpu_countEv", int, cpu_count, void)                              \
  F("_ZN4ncnn20get_little_cpu_countEv", int, little_cpu_count, void)                \
  F("_ZN4ncnn17get_big_cpu_countEv", int, big_cpu_count, void)

#define VULKAN_FUNCTIONS(F)                                           \
  F("_ZN4ncnn13get_gpu_countEv", int, gpu_count, void)                \
  F("_ZN4ncnn21get_default_gpu_indexEv", int, default_gpu, void)      \
  F("_ZN4ncnn12get_gpu_infoEi", void*, gpu_info, int)                 \
  F("_ZNK4ncnn7GpuInfo11device_nameEv", const char*, gpu_name, void*) \
  F("_ZNK4ncnn7GpuInfo4typeEv", int, gpu_type, void*)                 \
  F("_ZN4ncnn3Net17set_vulkan_deviceEi", void, set_vulkan_device, void*, int)

#define DECLARE(result, name, ...) result (*name)(__VA_ARGS__);
#define DECLARE_CPP(symbol, ...) DECLARE(__VA_ARGS__)
#define FIND(result, name, ...) FIND_CPP("ncnn_" #name, result, name, )
#define FIND_CPP(symbol, result, name, ...) missing = (ncnn.name = dlsym(ncnn.library, symbol)) ? missing : symbol;

static struct {
  void* library;
  _Bool has_vulkan;
  int (*create_gpu_instance)(const char* driver);  // since 20240102
  int (*takes_images)(Wrapper*);                   // until 20250503
  C_FUNCTIONS(DECLARE) CPP_FUNCTIONS(DECLARE_CPP) VULKAN_FUNCTIONS(DECLARE_CPP)
} ncnn;

// Opens `paths` in order: what libncnn.so needs, then itself. Returns why that failed, or NULL.
static const char* open_ncnn(char** paths) {
  static char reason[200];
  const char* missing = NULL;
  for (; *paths; paths++)
    if (!(ncnn.library = dlopen(*paths, RTLD_LAZY))) return dlerror();
  VULKAN_FUNCTIONS(FIND_CPP)
  ncnn.has_vulkan = !missing;
  ncnn.create_gpu_instance = dlsym(ncnn.library, "_ZN4ncnn19create_gpu_instanceEPKc");
  ncnn.takes_images = dlsym(ncnn.library, "ncnn_layer_get_support_image_storage");
  missing = NULL;
  C_FUNCTIONS(FIND)
  CPP_FUNCTIONS(FIND_CPP) snprintf(reason, sizeof reason, "the library does not export %s", missing ? missing : "");
  return missing ? reason : NULL;
}

// Where `ncnn::Option` keeps its flags, in bytes from `use_local_pool_allocator`. This is so in every release since
// 20221128, while most setters came only with 20260113, and Winograd's variants have none.
static const struct {
  const char* name;
  int offset;
} FLAGS[] = {{"use_winograd_convolution", -24}, {"use_sgemm_convolution", -23},    {"use_bf16_storage", -20},
             {"use_fp16_packed", -19},          {"use_fp16_storage", -18},         {"use_fp16_arithmetic", -17},
             {"use_packing_layout", -13},       {"use_winograd23_convolution", 3}, {"use_winograd43_convolution", 4},
             {"use_winograd63_convolution", 5}};
enum { BLOCKTIME_OFFSET = -28, DEFAULT_BLOCKTIME = 20, DENORMALS_OFFSET = -4, DEFAULT_DENORMALS = 3 };
enum { IMAGES_OFFSET = -7, OLD_PACK8_OFFSET = -12 };

// NULL unless two neighbours have their defaults, which shows that the layout is the known one.
static char* find_flag(char* option, const char* name) {
  if (!strcmp(name, "lightmode")) return option;
  static char blank[512];
  ncnn.option_set_use_local_pool_allocator(blank, 1);
  char* anchor = option;
  while (!blank[anchor - option]) anchor++;
  if (anchor[BLOCKTIME_OFFSET] != DEFAULT_BLOCKTIME || anchor[DENORMALS_OFFSET] != DEFAULT_DENORMALS) return NULL;
  for (size_t i = 0; i < sizeof FLAGS / sizeof *FLAGS; i++)
    if (!strcmp(name, FLAGS[i].name)) return anchor + FLAGS[i].offset;
  if (!ncnn.takes_images) return NULL;  // a build's version is the day on which it was made, so that cannot tell
  if (!strcmp(name, "use_image_storage")) return anchor + IMAGES_OFFSET;
  // The change that moved this flag behind `lightmode` also removed that function.
  if (!strcmp(name, "use_shader_pack8"))
    return dlsym(ncnn.library, "_ZNK4ncnn7GpuInfo22support_subgroup_basicEv") ? anchor + OLD_PACK8_OFFSET : option + 1;
  return NULL;
}

// Sets a field of the option unless `value` is -1. Returns what the field then holds, or -1 if it is out of reach.
static int set_option(char* option, const char* name, int value) {
  char symbol[100], *flag;
  snprintf(symbol, sizeof symbol, "ncnn_option_set_%s", name);
  void (*set)(void*, int) = dlsym(ncnn.library, symbol);
  snprintf(symbol, sizeof symbol, "ncnn_option_get_%s", name);
  int (*get)(void*) = dlsym(ncnn.library, symbol);
  if (set && get) {
    if (value != -1) set(option, value);
    return get(option);
  }
  if (!(flag = find_flag(option, name))) return -1;
  return value == -1 ? *flag : (*flag = value != 0);
}
