/*
 * Address translation: the ports of a host, their IP addresses, and the GID behind an address.
 * Link with libuhca.so. The reference is docs/addresses.md.
 *
 * A call that fails returns -1, and sets errno and uhca_last_error().
 */
#ifndef UHCA_ADDRESS_H
#define UHCA_ADDRESS_H

/* NOLINTBEGIN(modernize-*): this is C */
#include <infiniband/verbs.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <uhca/error.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

enum { UHCA_HARDWARE_ADDRESS_BYTES = 20 };

/* GUIDs are in network byte order, as in verbs. */
struct uhca_port {
    __be64 ca_guid;
    __be64 port_guid;
    union ibv_gid gid;
    uint8_t port_num;
};

/*
 * These two store up to `capacity` entries and return how many there are, which may be more.
 * A `node` of NULL is the caller's host. ENODEV: no such host or port.
 */
int uhca_list_ports(const char* node, struct uhca_port* ports, size_t capacity);
int uhca_list_addresses(const char* node, uint8_t port_num, struct sockaddr_storage* addresses,
                        size_t capacity);

/* The GID of the port that has this AF_INET or AF_INET6 address. EHOSTUNREACH: none has. */
int uhca_resolve_ip(const struct sockaddr* address, union ibv_gid* gid);

/* The GID in an IPoIB hardware address. EINVAL: `length` is not UHCA_HARDWARE_ADDRESS_BYTES. */
int uhca_resolve_hardware_address(const uint8_t* address, size_t length, union ibv_gid* gid);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
/* NOLINTEND(modernize-*) */

#endif
