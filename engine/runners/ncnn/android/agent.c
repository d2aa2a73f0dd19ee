// The agent for Android: serves the protocol of docs/internals/protocol.md with a libncnn.so.
// usage: agent [LIBRARY_THAT_NCNN_NEEDS...] LIBNCNN
#include "library.h"

enum { VERSION = 1, NETS = 256, EXTRACTORS = 16, MOST_INTEGERS = 1 << 22, MOST_FILE_BYTES = 4096 };
enum { DONE, FAILED, UNSUPPORTED, NO_FILE };
enum { HAS = 1, GPUS, CORES, READ, MEMORY, NET, OPTION, GRAPH, WEIGHTS, RUN, FREE, TRACER, TRACE };
enum { TRACING, NO_LOADER, NOT_USED };
enum { NO_IMAGE = -100 };
// On Windows, `adb shell` is in text mode. So these three bytes travel as ESCAPE, and then the byte ^ ESCAPED_BIT.
enum { RETURN = '\r', END_OF_FILE = 0x1A, ESCAPE = 0x1B, ESCAPED_BIT = 0x40 };
enum { BEGIN, END, HOLD, FEED, GIVE, STEP, FINISH, FETCH };

typedef struct {
  int64_t kind, blob, dims, w, h, d, c;
} Action;
typedef struct {
  int64_t status, time, dims, w, h, d, c, elemsize, elempack;
} Result;
typedef struct {
  char* bytes;
  size_t size, room;
} Buffer;
typedef struct {
  int64_t blob;
  void* mat;
} Value;
typedef struct {
  Wrapper* net;
  void *blob_pool, *workspace_pool, *extractors[EXTRACTORS];
  Buffer held;  // of Values
} Slot;

#define ITEMS(type, buffer) ((buffer).size / sizeof(type))
#define EACH(type, item, buffer) \
  for (type* item = (type*)(buffer).bytes; item != (type*)(buffer).bytes + ITEMS(type, buffer); item++)

static struct {
  Buffer integers, bytes;
} request, reply;
static Slot slots[NETS];
static Buffer kept;  // of Values for all nets, by negative keys
static int output;
static struct {
  _Bool is_used, is_open;
  void (*start)(int), (*mark)(void);
  size_t (*stop)(const int64_t**);
} tracer;

static _Noreturn void out_of_memory(void) {
  write(2, "out of memory\n", 14);
  _exit(1);
}

// Returns the `more` bytes that it adds.
static void* grow(Buffer* buffer, size_t more) {
  size_t size = buffer->size + more;
  if (size < more) out_of_memory();
  if (size > buffer->room) {
    buffer->room = size < 1 << 20 ? 2 * size : size;
    if (!(buffer->bytes = realloc(buffer->bytes, buffer->room))) out_of_memory();
  }
  buffer->size = size;
  return buffer->bytes + size - more;
}

static void empty(Buffer* buffer) {
  free(buffer->bytes);
  buffer->bytes = NULL, buffer->size = buffer->room = 0;
}

static void put_integer(int64_t value) { *(int64_t*)grow(&reply.integers, sizeof value) = value; }
static void put_text(const char* text) { memcpy(grow(&reply.bytes, strlen(text)), text, strlen(text)); }

static int fail(const char* reason) {
  reply.integers.size = reply.bytes.size = 0;
  put_text(reason);
  return FAILED;
}

// Returns how much of the file's start it added to the reply, or -1.
static long put_file(const char* path) {
  int file = open(path, O_RDONLY);
  long size = read(file, grow(&reply.bytes, MOST_FILE_BYTES), MOST_FILE_BYTES);
  reply.bytes.size -= MOST_FILE_BYTES - (size < 0 ? 0 : size);
  close(file);
  return size;
}

// Reads `size` bytes, and undoes their escapes in place. Those only add bytes, so it never reads too far.
static void receive(void* bytes, size_t size) {
  char *to = bytes, flipped = 0;
  for (size_t done = 0; done < size;) {
    const char* from = to + done;
    long count = read(0, to + done, size - done);
    if (count <= 0) _exit(0);
    for (long i = 0; i < count; i++) {
      if (from[i] == ESCAPE) {
        flipped = ESCAPED_BIT;
      } else {
        to[done++] = from[i] ^ flipped;
        flipped = 0;
      }
    }
  }
}

static void write_all(const char* bytes, size_t size) {
  for (long count; size; bytes += count, size -= count)
    if ((count = write(output, bytes, size)) <= 0) _exit(0);
}

// Writes `size` bytes with their escapes.
static void transmit(const void* bytes, size_t size) {
  static char escaped[1 << 14];
  size_t used = 0;
  for (size_t i = 0; i < size; i++) {
    char byte = ((const char*)bytes)[i];
    if (byte == RETURN || byte == END_OF_FILE || byte == ESCAPE) {
      escaped[used++] = ESCAPE;
      byte ^= ESCAPED_BIT;
    }
    escaped[used++] = byte;
    if (used >= sizeof escaped - 1) {
      write_all(escaped, used);
      used = 0;
    }
  }
  write_all(escaped, used);
}

// Frees both frames, so that they do not count as ncnn's memory.
static void send_reply(int code) {
  uint32_t head[] = {code, ITEMS(int64_t, reply.integers), reply.bytes.size};
  transmit(head, sizeof head);
  transmit(reply.integers.bytes, reply.integers.size);
  transmit(reply.bytes.bytes, reply.bytes.size);
  empty(&request.integers), empty(&request.bytes), empty(&reply.integers), empty(&reply.bytes);
}

static int64_t now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.seconds * 1000000000LL + time.nanoseconds;
}

// Returns the request's next value as a Mat, or NULL if it does not fit in the `*left` bytes that remain.
static void* take_value(const Action* a, size_t* left) {
  size_t item = a->dims < 0 ? 1 : 4, size = item;
  if (!a->dims || a->dims < -4 || a->dims > 4) return NULL;
  int64_t dims = a->dims < 0 ? -a->dims : a->dims, extents[] = {a->w, a->h, a->d, a->c};
  for (int i = 0; i < 4; i++)
    if (extents[i] < 1 || extents[i] > __INT_MAX__ || __builtin_mul_overflow(size, (size_t)extents[i], &size))
      return NULL;
  if (size > *left || (dims < 2 && a->h > 1) || (dims < 3 && a->c > 1) || (dims < 4 && a->d > 1)) return NULL;
  void* mat = dims == 1   ? ncnn.mat_create_1d_elem(a->w, item, 1, NULL)
              : dims == 2 ? ncnn.mat_create_2d_elem(a->w, a->h, item, 1, NULL)
              : dims == 3 ? ncnn.mat_create_3d_elem(a->w, a->h, a->c, item, 1, NULL)
                          : ncnn.mat_create_4d_elem(a->w, a->h, a->d, a->c, item, 1, NULL);
  if (!ncnn.mat_get_data(mat)) out_of_memory();
  size_t channel = item * a->w * a->h * a->d, step = item * ncnn.mat_get_cstep(mat);
  for (int c = 0; c < a->c; c++, *left -= channel)
    memcpy(ncnn.mat_get_data(mat) + c * step, request.bytes.bytes + request.bytes.size - *left, channel);
  return mat;
}

static void put_value(void* mat) {
  size_t item = ncnn.mat_get_elemsize(mat), step = item * ncnn.mat_get_cstep(mat);
  size_t channel = item * ncnn.mat_get_w(mat) * ncnn.mat_get_h(mat) * ncnn.mat_get_d(mat);
  char* to = grow(&reply.bytes, channel * ncnn.mat_get_c(mat));
  for (int c = 0; c < ncnn.mat_get_c(mat); c++) memcpy(to + c * channel, ncnn.mat_get_data(mat) + c * step, channel);
}

static void** held(Slot* slot, int64_t blob) {
  Buffer* values = blob < 0 ? &kept : &slot->held;
  Value* added = NULL;
  EACH(Value, value, *values) {
    if (value->blob == blob) return &value->mat;
    if (!value->mat) added = value;
  }
  if (!added) added = grow(values, sizeof(Value));
  added->blob = blob, added->mat = NULL;
  return &added->mat;
}

static void replace(void** object, void* with, void (*destroy)(void*)) {
  if (*object) destroy(*object);
  *object = with;
}

static void extract(void* extractor, const Action* action, Result* result, Buffer* fetched) {
  void* mat = ncnn.mat_create();
  result->status = ncnn.extract(extractor, action->blob, mat, action->kind == STEP);
  _Bool has_values = ncnn.mat_get_data(mat) && ncnn.mat_get_cstep(mat) && ncnn.mat_get_c(mat);
  if (result->status == NO_IMAGE && has_values) result->status = 0;  // ncnn says so of every blob that the CPU made
  if (!result->status && has_values) {
    result->dims = ncnn.mat_get_dims(mat), result->w = ncnn.mat_get_w(mat), result->h = ncnn.mat_get_h(mat);
    result->d = ncnn.mat_get_d(mat), result->c = ncnn.mat_get_c(mat);
    result->elemsize = ncnn.mat_get_elemsize(mat), result->elempack = ncnn.mat_get_elempack(mat);
  }
  if (action->kind == FETCH && result->dims)
    *(void**)grow(fetched, sizeof mat) = mat;
  else
    ncnn.mat_destroy(mat);
}

// Returns what is wrong with the action, or NULL.
static const char* act(Slot* slot, void** extractor, const Action* action, Result* result, size_t* left,
                       Buffer* fetched) {
  void* mat = NULL;
  if (action->kind < BEGIN || action->kind > FETCH) return "no such action";
  if (action->kind > HOLD && !*extractor) return "no extractor in this slot";
  if (action->kind == GIVE && !action->dims) mat = ncnn.mat_create();
  if ((action->kind == HOLD || action->kind == GIVE) && action->dims && !(mat = take_value(action, left)))
    return "a value does not fit";
  switch (action->kind) {
    case BEGIN:
      replace(extractor, NULL, ncnn.extractor_destroy);
      ncnn.set_light_mode(*extractor = ncnn.extractor_create(slot->net), action->blob);
      break;
    case END:
      replace(extractor, NULL, ncnn.extractor_destroy);
      break;
    case HOLD:
      replace(held(slot, action->blob), mat, ncnn.mat_destroy);
      break;
    case FEED:
      if (!(mat = *held(slot, action->w < 0 ? action->w : action->blob))) return "no value is held for this blob";
      mat = ncnn.mat_clone(mat, NULL);
      __attribute__((fallthrough));
    case GIVE:
      result->status = ncnn.extractor_input_index(*extractor, action->blob, mat);
      ncnn.mat_destroy(mat);
      break;
    default:
      extract(*extractor, action, result, fetched);
  }
  return NULL;
}

static int run(Slot* slot, const int64_t* integers, size_t count) {
  enum { ACTION_INTEGERS = sizeof(Action) / sizeof(int64_t), RESULT_INTEGERS = sizeof(Result) / sizeof(int64_t) };
  if (integers[1] < 0 || integers[1] >= EXTRACTORS) return fail("no such extractor");
  static Buffer fetched;  // of Mats
  const char* fault = NULL;
  size_t left = request.bytes.size, actions = (count - 2) / ACTION_INTEGERS, done = 0;
  if (count != 2 + actions * ACTION_INTEGERS) return fail("half an action");
  for (size_t i = 0; i < 1 + actions * RESULT_INTEGERS; i++) put_integer(0);
  Result* result = (Result*)(reply.integers.bytes + sizeof(int64_t));
  const Action* action = (const Action*)(integers + 2);
  int64_t started = now(), last = started;
  for (; done < actions && !fault && !(done && result[-1].status); done++, action++, result++) {
    if (tracer.is_open) tracer.mark();
    // Asked again, ncnn would take an empty blob for one that is not yet computed.
    _Bool again = done && action->kind >= STEP && action[-1].kind >= STEP && action[-1].blob == action->blob;
    if (!again || result[-1].dims) fault = act(slot, &slot->extractors[integers[1]], action, result, &left, &fetched);
    result->time = now() - last, last += result->time;
  }
  *(int64_t*)reply.integers.bytes = last - started;
  reply.integers.size -= (actions - done) * sizeof(Result);
  EACH(void*, mat, fetched) put_value(*mat), ncnn.mat_destroy(*mat);
  empty(&fetched);
  return fault ? fail(fault) : DONE;
}

static void free_slot(Slot* slot) {
  for (int i = 0; i < EXTRACTORS; i++) replace(&slot->extractors[i], NULL, ncnn.extractor_destroy);
  EACH(Value, value, slot->held) replace(&value->mat, NULL, ncnn.mat_destroy);
  empty(&slot->held);
  if (slot->net) ncnn.net_destroy(slot->net);
  slot->net = NULL;
  replace(&slot->blob_pool, NULL, ncnn.allocator_destroy);
  replace(&slot->workspace_pool, NULL, ncnn.allocator_destroy);
}

static int new_net(Slot* slot, int gpu) {
  if (gpu >= 0 && !ncnn.has_vulkan) return UNSUPPORTED;
  free_slot(slot);
  char* option = ncnn.net_get_option(slot->net = ncnn.net_create());
  ncnn.option_set_blob_allocator(option, slot->blob_pool = ncnn.allocator_create_pool_allocator());
  ncnn.option_set_workspace_allocator(option, slot->workspace_pool = ncnn.allocator_create_pool_allocator());
  if (gpu >= 0) ncnn.set_vulkan_device(slot->net->object, gpu);
  return DONE;
}

static int load_graph(Wrapper* net, _Bool binary) {
  void* file = fmemopen(request.bytes.bytes, request.bytes.size, "rb");
  if (!file) return fail("the graph is empty");
  void* reader = ncnn.datareader_create_from_stdio(file);
  int64_t started = now();
  put_integer((binary ? ncnn.net_load_param_bin_datareader : ncnn.net_load_param_datareader)(net, reader));
  put_integer(now() - started);
  ncnn.datareader_destroy(reader), fclose(file);
  return DONE;
}

// Returns whether the file exists. One in the device's folder counts as recently used.
static _Bool use_file(const char* path) {
  if (access(path, 0)) return 0;
  if (*path != '/') utimes(path, NULL);
  return 1;
}

static int load_weights(Wrapper* net, const char* path) {
  if (*path && !use_file(path)) return NO_FILE;
  int64_t started = now(), status = ncnn.net_load_model(net, *path ? path : "/dev/null");
  put_integer(status), put_integer(now() - started);
  void*** layers = ncnn.layers(net->object);  // a std::vector, which starts with its first and last address
  for (void** layer = layers[0]; !status && layer != layers[1]; layer++) {
    Wrapper wrapper = {*layer};
    _Bool takes_images = ncnn.takes_images && ncnn.takes_images(&wrapper);
    put_integer(ncnn.layer_get_support_vulkan(&wrapper) + 2 * takes_images);
  }
  return DONE;
}

static int has_layer(const char* type) {
  Wrapper* layer = ncnn.layer_create_by_type(type);
  put_integer(layer && layer->object);
  if (layer) ncnn.layer_destroy(layer);
  return DONE;
}

static int list_gpus(void) {
  if (!ncnn.has_vulkan) return UNSUPPORTED;
  int count = ncnn.gpu_count();
  put_integer(ncnn.default_gpu());
  for (int i = 0; i < count; i++)
    put_integer(ncnn.gpu_type(ncnn.gpu_info(i))), put_text(i ? "\n" : ""), put_text(ncnn.gpu_name(ncnn.gpu_info(i)));
  return DONE;
}

static int report_memory(void) {
  int (*trim)(size_t) = dlsym(ncnn.library, "malloc_trim"), (*tune)(int, int) = dlsym(ncnn.library, "mallopt");
  if (trim) trim(0);                    // glibc's
  if (tune && !trim) tune(M_PURGE, 0);  // bionic's
  put_file("/proc/self/status");
  int file = open("/proc/self/clear_refs", O_WRONLY);
  put_integer(write(file, "5", 1) == 1);
  close(file);
  return DONE;
}

static int load_tracer(const char* path) {
  if (!ncnn.create_gpu_instance) return UNSUPPORTED;
  if (!use_file(path)) return NO_FILE;
  void* library = dlopen(path, RTLD_LAZY);
  if (!library) return fail(dlerror());
  int (*open_vulkan)(void) = dlsym(library, "tracer_open_vulkan"), (*is_used)(void) = dlsym(library, "tracer_is_used");
  tracer.start = dlsym(library, "tracer_start"), tracer.mark = dlsym(library, "tracer_mark");
  tracer.stop = dlsym(library, "tracer_stop");
  if (!open_vulkan || !is_used || !tracer.start || !tracer.mark || !tracer.stop) return fail("this is no tracer");
  _Bool has_loader = open_vulkan();
  if (has_loader) ncnn.create_gpu_instance(path);
  tracer.is_used = is_used();
  put_integer(tracer.is_used ? TRACING : has_loader ? NOT_USED : NO_LOADER);
  return DONE;
}

static int serve(int64_t code, const int64_t* integers, size_t count, const char* text);

static int trace(const int64_t* integers, size_t count, const char* text) {
  if (count < 2) return fail("too few integers");
  if (!tracer.is_used || tracer.is_open) return UNSUPPORTED;
  const int64_t* events;
  tracer.start(integers[0]), tracer.is_open = 1;
  int code = serve(integers[1], integers + 2, count - 2, text);
  size_t size = tracer.stop(&events);
  tracer.is_open = 0;
  if (code != DONE) return code;
  memcpy(grow(&reply.integers, size * sizeof *events), events, size * sizeof *events);
  put_integer(size);
  return DONE;
}

static int serve(int64_t code, const int64_t* integers, size_t count, const char* text) {
  static const size_t NEEDED[] = {[CORES] = 1,   [NET] = 2, [OPTION] = 2, [GRAPH] = 2,
                                  [WEIGHTS] = 1, [RUN] = 2, [FREE] = 1};
  if (code == TRACER) return load_tracer(text);
  if (code == TRACE) return trace(integers, count, text);
  if (code < HAS || code > FREE) return UNSUPPORTED;
  if (count < NEEDED[code]) return fail("too few integers");
  if (code >= NET && (integers[0] < 0 || integers[0] >= NETS)) return fail("no such slot");
  Slot* slot = &slots[code >= NET ? integers[0] : 0];
  if (code > NET && code < FREE && !slot->net) return fail("no net in this slot");
  switch (code) {
    case HAS:
      return has_layer(text);
    case GPUS:
      return list_gpus();
    case CORES:
      put_integer(integers[0] >= 0 ? ncnn.set_cpu_powersave(integers[0]) : 0);
      put_integer(ncnn.cpu_count()), put_integer(ncnn.little_cpu_count()), put_integer(ncnn.big_cpu_count());
      return DONE;
    case READ:
      for (const char* path = text; path < text + request.bytes.size; path += strlen(path) + 1)
        put_integer(put_file(path));
      return DONE;
    case MEMORY:
      return report_memory();
    case NET:
      return new_net(slot, integers[1]);
    case OPTION: {
      int value = set_option(ncnn.net_get_option(slot->net), text, integers[1]);
      put_integer(value);
      return value == -1 ? UNSUPPORTED : DONE;
    }
    case GRAPH:
      return load_graph(slot->net, integers[1]);
    case WEIGHTS:
      return load_weights(slot->net, text);
    case RUN:
      return run(slot, integers, count);
    default:
      free_slot(slot);
      return DONE;
  }
}

// Ends the process when the host is gone, even while ncnn hangs.
static void* watch_input(void* unused) {
  struct pollfd input = {0, POLLRDHUP, 0};
  while (poll(&input, 1, -1) < 1) continue;
  _exit(0);
}

int main(int count, char** arguments) {
  output = dup(1);
  dup2(2, 1);  // nothing that ncnn prints may enter a frame
  // Android would catch a crash, and store a report of it on the phone before the host hears of it.
  for (int number = SIGILL; number <= SIGSEGV; number++) signal(number, NULL);
  transmit("\0layerscope\0", 12);
  put_integer(VERSION);
  const char* fault = count > 1 ? open_ncnn(arguments + 1) : "no library was named";
  if (fault) {
    put_text(fault), send_reply(FAILED);
    return 1;
  }
  struct utsname system;
  uname(&system);
  // A 32-bit program on a 64-bit kernel would be given the kernel's name.
  put_text(ncnn.version()), put_text("\n"), put_text(sizeof(void*) == 4 ? "armv7l" : system.machine);
  send_reply(DONE);
  long watcher;
  pthread_create(&watcher, NULL, watch_input, NULL);
  for (uint32_t head[3];;) {
    receive(head, sizeof head);
    if (head[1] > MOST_INTEGERS) return 1;
    receive(grow(&request.integers, head[1] * sizeof(int64_t)), head[1] * sizeof(int64_t));
    receive(grow(&request.bytes, head[2]), head[2]);
    *(char*)grow(&request.bytes, 1) = 0;  // ends a text, and is no part of the request
    request.bytes.size--;
    send_reply(serve(head[0], (int64_t*)request.integers.bytes, head[1], request.bytes.bytes));
  }
}
