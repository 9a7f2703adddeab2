// The names through which the command, the daemon and the preload find each other.
#pragma once

namespace uhca::names {

// Environment variables.
inline constexpr const char* fabric_variable = "UHCA_FABRIC";
inline constexpr const char* host_variable = "UHCA_NODE";
// A comma-separated subset of map, adopt, vm, mem and ring: the ways that may reach this process's
// memory. Unset allows all.
inline constexpr const char* ways_variable = "UHCA_WAYS";
// "trap" makes our provider ring through the UAR page, as it does on a card.
inline constexpr const char* doorbell_variable = "UHCA_DOORBELL";
// "stock" makes our provider decline the device, even in a program that links it.
inline constexpr const char* provider_variable = "UHCA_PROVIDER";

// In a fabric's folder.
inline constexpr const char* socket = "socket";
inline constexpr const char* hosts = "hosts"; // <name>/sys and <name>/dev of each host

// A host's one device file, in /dev/infiniband, with the numbers that Linux gives it.
inline constexpr const char* verbs_file = "uverbs0";
inline constexpr unsigned verbs_major = 231;
inline constexpr unsigned verbs_minor = 192;

// In lib/uhca. The preload loads the runtime when a device is first opened.
inline constexpr const char* preload_library = "libuhca-preload.so";
inline constexpr const char* runtime_library = "libuhca-runtime.so";
inline constexpr const char* bench_program = "uhca-bench";
inline constexpr const char* provider_stem = "libuhca"; // libibverbs appends -rdmav34.so

} // namespace uhca::names
