/*
 * DPDK mempools of registered buffers, for any verbs device.
 * Link with libuhca-pool.so. The reference is docs/pools.md.
 *
 * Only a program that calls rte_mempool functions itself needs DPDK's headers.
 */
#ifndef UHCA_POOL_H
#define UHCA_POOL_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct rte_mempool;

enum uhca_pool_pages {
    UHCA_POOL_PAGES_BEST,  /* hugepages if enough are free, otherwise ordinary pages */
    UHCA_POOL_PAGES_HUGE,  /* hugepages, or fail with ENOMEM */
    UHCA_POOL_PAGES_SMALL, /* ordinary pages */
};

struct uhca_pool_attr {
    uint64_t comp_mask;   /* set to 0; for members to come */
    uint32_t buffer_size; /* in bytes, at most 2 GiB */
    uint32_t buffer_count;
    uint32_t access;     /* enum ibv_access_flags; IBV_ACCESS_LOCAL_WRITE is implied */
    uint32_t cache_size; /* buffers that each lcore may keep to itself; 0 for none */
    uint32_t pages;      /* enum uhca_pool_pages */
};

/* Read-only, and valid until the pool is destroyed. */
struct uhca_pool {
    struct rte_mempool* mempool; /* its objects are the buffers, each aligned to a cache line */
    struct ibv_mr* mr;           /* covers every buffer */
    size_t page_size;            /* of the memory behind the buffers */
};

/* Starts DPDK's EAL unless the program has. Returns NULL and sets errno on failure. */
struct uhca_pool* uhca_pool_create(struct ibv_pd* pd, const struct uhca_pool_attr* attr);

/* Frees every buffer, also those not put back. Returns 0, or an errno value with the pool intact.
 */
int uhca_pool_destroy(struct uhca_pool* pool);

/* rte_mempool_get and rte_mempool_put, for any thread. Get returns NULL if no buffer is free. */
void* uhca_pool_get(struct uhca_pool* pool);
void uhca_pool_put(struct uhca_pool* pool, void* buffer);

/* One line that says why this thread's latest failed create or destroy failed. Never NULL. */
const char* uhca_pool_error(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
