// What `uhca status --json` says of this test's fabric.
#pragma once

#include <cstdint>
#include <string>
#include <sys/types.h>
#include <vector>

namespace uhca::test {

struct port_status {
    int port = 0;
    int lid = 0;
    std::string state;
};

struct host_status {
    std::string name;
    std::string model;
    int mtu = 0;
    std::vector<port_status> ports;
};

struct qp_status {
    std::uint32_t qpn = 0;
    std::string type;
    std::string state;
};

struct region_status {
    std::uint32_t key = 0;
    std::uint64_t address = 0;
    std::uint64_t length = 0;
    bool queue = false;
    std::string way;
    std::uint64_t mapped_bytes = 0;
    std::string why;
};

struct context_status {
    std::string host;
    std::string provider;
    std::size_t pds = 0;
    std::size_t cqs = 0;
    std::size_t srqs = 0;
    std::vector<qp_status> qps;
    std::vector<region_status> regions;
};

struct process_status {
    std::uint64_t id = 0;
    pid_t pid = 0;
    std::string command;
    std::vector<context_status> contexts;
};

struct fabric_status {
    std::string folder;
    pid_t daemon_pid = 0;
    bool persistent = false;
    std::vector<host_status> hosts;
    std::vector<process_status> processes;

    // Null if the fabric does not know that process.
    [[nodiscard]] const process_status* process(pid_t pid) const;
};

[[nodiscard]] fabric_status parse_status(const std::string& json);
[[nodiscard]] fabric_status status();

// Throws if that process has no region with that key.
[[nodiscard]] region_status status_of_region(pid_t owner, std::uint32_t key);

} // namespace uhca::test
