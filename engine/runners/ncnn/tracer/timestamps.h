// A GPU's timestamp queries. They are reset after a run, in a submission of their own, which costs the run nothing.
#include "vulkan.h"

enum { POOL_SIZE = 1024, MOST_POOLS = 64, MOST_FAMILIES = 16, NO_QUERY = -1 };

typedef struct {
  Object physical, device, queue, commands;
  uint32_t timestamp_bits, timestamp_period;
  Handle pools[MOST_POOLS];
  int32_t used;  // queries, counted through all pools
} Gpu;

// Prepares for timestamps on the queue family that ncnn computes on. Without them, `timestamp_bits` stays 0.
static void open_timestamps(Gpu* gpu, uint32_t family) {
  Family families[MOST_FAMILIES];
  Properties properties;
  uint32_t count = MOST_FAMILIES;
  vk.GetPhysicalDeviceQueueFamilyProperties(gpu->physical, &count, families);
  vk.GetPhysicalDeviceProperties(gpu->physical, &properties);
  vk.GetDeviceQueue(gpu->device, family, 0, &gpu->queue);
  CommandPoolInfo pool = {{COMMAND_POOL_INFO, NULL}, RESETTABLE_BUFFERS, family};
  AllocateInfo allocation = {{ALLOCATE_INFO, NULL}, 0, 0, 1};
  if (family >= count || vk.CreateCommandPool(gpu->device, &pool, NULL, &allocation.pool) ||
      vk.AllocateCommandBuffers(gpu->device, &allocation, &gpu->commands))
    return;
  gpu->timestamp_bits = families[family].timestamp_bits;
  gpu->timestamp_period = properties.limits.timestamp_period;
}

// Resets a pool's first `count` queries, and waits for it. If that fails, the GPU takes no more timestamps.
static void reset_queries(Gpu* gpu, Handle pool, uint32_t count) {
  static const BeginInfo BEGIN = {{BEGIN_INFO, NULL}, 0, NULL};
  static SubmitInfo submit = {.head = {SUBMIT_INFO, NULL}, .count = 1};
  submit.commands = &gpu->commands;
  if (!vk.BeginCommandBuffer(gpu->commands, &BEGIN)) {
    vk.CmdResetQueryPool(gpu->commands, pool, 0, count);
    if (!vk.EndCommandBuffer(gpu->commands) && !vk.QueueSubmit(gpu->queue, 1, &submit, 0) &&
        !vk.QueueWaitIdle(gpu->queue))
      return;
  }
  gpu->timestamp_bits = 0;
}

// Records a timestamp of the moment when all earlier commands are done. Returns its query, or NO_QUERY.
static int32_t write_timestamp(Gpu* gpu, Object commands) {
  static const QueryPoolInfo INFO = {{QUERY_POOL_INFO, NULL}, 0, TIMESTAMP_QUERIES, POOL_SIZE, 0};
  if (!gpu->timestamp_bits || gpu->used == MOST_POOLS * POOL_SIZE) return NO_QUERY;
  Handle *pool = &gpu->pools[gpu->used / POOL_SIZE], created;
  if (!*pool) {
    if (vk.CreateQueryPool(gpu->device, &INFO, NULL, &created)) return NO_QUERY;
    reset_queries(gpu, *pool = created, POOL_SIZE);
    if (!gpu->timestamp_bits) return NO_QUERY;
  }
  vk.CmdWriteTimestamp(commands, BOTTOM_OF_PIPE, *pool, gpu->used % POOL_SIZE);
  return gpu->used++;
}

// Returns a query's ticks, or 0 if it has none. It does not wait, since ncnn may drop commands that it has recorded.
static int64_t read_timestamp(const Gpu* gpu, int32_t query) {
  uint64_t result[2];
  if (query == NO_QUERY) return 0;
  Result missing =
      vk.GetQueryPoolResults(gpu->device, gpu->pools[query / POOL_SIZE], query % POOL_SIZE, 1, sizeof result, result,
                             sizeof result, RESULTS_IN_64_BITS | RESULTS_WITH_AVAILABILITY);
  return missing || !result[1] ? 0 : (int64_t)result[0];
}

static void reuse_timestamps(Gpu* gpu) {
  for (Handle* pool = gpu->pools; gpu->used > 0; pool++, gpu->used -= POOL_SIZE)
    reset_queries(gpu, *pool, gpu->used < POOL_SIZE ? gpu->used : POOL_SIZE);
  gpu->used = 0;
}
