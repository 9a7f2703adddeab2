#include "verbs/fixtures.h"

#include "support/command.h"

#include <cstring>

namespace uhca::test {
namespace {

std::span<std::byte> choose_memory(side& end, memory_kind kind) {
    // Short enough for most messages to run over the first page boundary.
    constexpr std::size_t ragged_edge = 200;
    switch (kind) {
    case memory_kind::whole_pages:
        return end.mapping.span();
    case memory_kind::ragged:
        return end.mapping.span().subspan(page_bytes - ragged_edge, page_bytes + 2 * ragged_edge);
    default:
        return end.heap;
    }
}

} // namespace

std::string host_of_other_chip() {
    static const std::string name =
        add_host("other", {"--model", device{}.chip() == hw::chip::arbel ? "tavor" : "arbel"});
    return name;
}

qp_options with_depth(std::uint32_t sends, std::uint32_t receives) {
    qp_options options;
    options.capacity.max_send_wr = sends;
    options.capacity.max_recv_wr = receives;
    return options;
}

std::uint64_t word_at(const region& memory, std::size_t offset) {
    std::uint64_t word = 0;
    std::memcpy(&word, memory.bytes(offset, sizeof(word)).data(), sizeof(word));
    return word;
}

void set_word(const region& memory, std::size_t offset, std::uint64_t value) {
    std::memcpy(memory.bytes(offset, sizeof(value)).data(), &value, sizeof(value));
}

void post_all(const queue_pair& qp, const std::vector<request>& list) {
    must(qp.try_post(list).error, "ibv_post_send");
}

void post_all(const queue_pair& qp, const std::vector<receive_request>& list) {
    must(qp.try_receive(list).error, "ibv_post_recv");
}

verdict complete_in_order(const completion_queue& cq, std::size_t count, ibv_wc_status status,
                          std::uint64_t first_id) {
    for (std::uint64_t id = first_id; id < first_id + count; ++id) {
        if (verdict next = completes(cq, status, id); !next) {
            return next << ", when request " << id << " was due";
        }
    }
    return testing::AssertionSuccess();
}

void loopback::link(const qp_options& options, const link_options& path) {
    for (endpoint* end : {&sender, &receiver}) {
        endpoint fresh{hca, options};
        std::swap(*end, fresh);
    }
    connect(sender.qp, receiver.qp, path);
}

request loopback::to_receiver(ibv_wr_opcode opcode, std::size_t length) const {
    request work{.opcode = opcode,
                 .pieces = {sender.memory.piece(0, length)},
                 .remote = receiver.memory.remote()};
    if (sender.qp.get()->qp_type == IBV_QPT_UD) {
        work.to = {own_port.get(), receiver.qp.number()};
    }
    return work;
}

verdict loopback::link_works() const {
    constexpr std::size_t length = 100;
    constexpr std::uint64_t id = 0x600d;
    const std::size_t offset = receiver.qp.get()->qp_type == IBV_QPT_UD ? grh_bytes : 0;
    fill(sender.memory.bytes(0, length), id);
    fill(receiver.memory.bytes(offset, length), id + 1);
    receiver.qp.receive({receiver.memory.whole()}, id);
    post_all(sender.qp, numbered(1, to_receiver(IBV_WR_SEND, length), id));
    for (const endpoint* end : {&sender, &receiver}) {
        if (verdict done = completes(end->cq, IBV_WC_SUCCESS, id); !done) {
            return done;
        }
    }
    return holds_pattern(receiver.memory.bytes(offset, length), id);
}

std::ostream& operator<<(std::ostream& stream, const setting& chosen) {
    constexpr std::array places{"this_process", "other_process", "other_chip"};
    constexpr std::array kinds{"whole_pages", "ragged", "small_heap"};
    return stream << places.at(static_cast<std::size_t>(chosen.where)) << '_'
                  << kinds.at(static_cast<std::size_t>(chosen.memory));
}

side::side(memory_kind kind) : memory(hca.pd(), choose_memory(*this, kind)) {}

verdict side::completes(ibv_wc_status status, std::uint64_t id) const {
    return test::completes(cq, status, id, qp.number());
}

verdict side::rests_in(ibv_qp_state state) const {
    if (verdict reached = reaches(qp, state); !reached) {
        return reached;
    }
    if (verdict quiet = raises_nothing(hca); !quiet) {
        return quiet;
    }
    return stays_empty(cq, {});
}

const buffer& side::spare() const {
    if (!extra) {
        throw std::logic_error("this side has no extra buffer");
    }
    return *extra;
}

far_side::far_side(const setting& chosen) {
    if (chosen.where == place::this_process) {
        _local = std::make_unique<side>(chosen.memory);
        return;
    }
    const auto serve = [&](const channel& parent) {
        side end{chosen.memory};
        while (const auto run = parent.receive<runner>(10 * patience)) {
            run(parent, end);
        }
    };
    _process = std::make_unique<peer>(
        serve, chosen.where == place::other_chip ? host_of_other_chip() : std::string{});
}

peer& far_side::process() {
    if (!_process) {
        throw std::logic_error("this test needs its far side in another process");
    }
    return *_process;
}

void far_side::finish() {
    if (_process && _process->running()) {
        _process->send<runner>(nullptr);
        _process->join();
    }
}

void two_ends::create(const qp_options& options) {
    const auto replace = [options](side& end) {
        end.qp = queue_pair{end.hca.pd(), end.cq.get(), end.cq.get(), options};
    };
    replace(here);
    there(replace);
}

void two_ends::connect_there(const link_options& path, ibv_qp_state last) {
    there([ours = here.qp.address(), path, last](side& end) { end.qp.connect(ours, path, last); });
}

void two_ends::link(const link_options& ours, const link_options& theirs) {
    connect_there(theirs);
    here.qp.connect(their_address(), ours);
}

qp_address two_ends::their_address() {
    return there([](side& end) { return end.qp.address(); });
}

request two_ends::to_them(ibv_wr_opcode opcode, std::size_t length, std::uint64_t id) const {
    return {.opcode = opcode, .pieces = {here.memory.piece(0, length)}, .remote = target, .id = id};
}

void two_ends::receive_there(std::size_t length, std::uint64_t id) {
    there([length, id](side& end) { end.qp.receive({end.memory.piece(0, length)}, id); });
}

std::vector<setting> every_setting() {
    std::vector<setting> all;
    for (const place where : {place::this_process, place::other_process, place::other_chip}) {
        for (const memory_kind memory :
             {memory_kind::whole_pages, memory_kind::ragged, memory_kind::small_heap}) {
            all.push_back({where, memory});
        }
    }
    return all;
}

std::vector<setting> some_settings() {
    return {{place::this_process, memory_kind::ragged},
            {place::other_process, memory_kind::small_heap},
            {place::other_chip, memory_kind::whole_pages}};
}

} // namespace uhca::test
