#include "packets/test_bench.h"

#include "driver/client.h"
#include "hca/device.h"
#include "os/names.h"
#include "support/command.h"
#include "support/status.h"
#include "unit/fabric_file.h"

#include <gtest/gtest.h>

namespace uhca::test {

namespace requests = driver::requests;

struct test_bench::engine_room final : hca::daemon_line {
    explicit engine_room(hca::packet_carrier& carrier) : packets(engine, loop, carrier) {
        const memory::process_slot& slot = engine.state.memory.process(self);
        driver::call(socket.get(), requests::attach{{}, {self, slot.generation.get(), {}}});
        must(engine.enter() ? 0 : ENOMEM, "entering the engine");
    }

    void notify(hca::notice object) noexcept override {
        std::vector<std::byte> bytes;
        driver::append(bytes, requests::notify::kind);
        driver::append(bytes, requests::notify{{}, object});
        EXPECT_EQ(os::send_message(socket.get(), bytes), 0);
    }
    [[nodiscard]] bool is_connected() const noexcept override { return true; }
    memory::opened_backing open_backing(memory::backing_handle backing) override {
        auto opened = driver::call(socket.get(), requests::open_backing{{}, backing});
        return {std::move(opened.file), opened.reply};
    }
    os::unique_fd open_memory(memory::process_id /*process*/) override { return {}; }

    os::unique_fd socket = driver::connect_to_daemon(
        driver::open_fabric_folder(std::getenv(names::fabric_variable)).get());
    memory::process_id self = static_cast<memory::process_id>(status().process(getpid())->id);
    hca::fabric_memory fabric{fabric_file()};
    hca::device engine{fabric, self, *this};
    hca::host& host = *fabric.find(hca::host_id{});
    os::event_loop loop;
    hca::packet_engine packets;
};

test_bench::test_bench(const device& hca) : _lid(ib::lid{hca.lid()}) {
    run_uhca({"packets", "on"});
    _room = std::make_unique<engine_room>(static_cast<hca::packet_carrier&>(*this));
}

test_bench::~test_bench() {
    _room.reset();
    memory::worker::forget_after_fork(); // its slot lay in the room's mapping
}

void test_bench::connect(const queue_pair& qp, const link_options& link) {
    ASSERT_TRUE(_room->packets.forget(_room->host.qp_at(qp.number())));
    qp.connect(peer, link);
}

ib::packet_headers test_bench::to(const queue_pair& qp, ib::operation kind,
                                  std::uint32_t packet) const {
    return {.dlid = _lid,
            .slid = ib::lid{peer.lid},
            .service = _room->host.qp_at(qp.number()).service(),
            .kind = kind,
            .pkey = ib::default_pkey,
            .destination_qpn = qp.number(),
            .psn = ib::psn_after(ib::is_response(kind) ? qp.address().psn : peer.psn, packet),
            .qkey = default_qkey,
            .source_qpn = peer.qpn};
}

void test_bench::give(const ib::packet_headers& headers, std::span<const std::byte> payload) {
    std::vector<std::byte> bytes(ib::encoded_bytes(headers, payload.size()));
    if (ib::packet packet{};
        ib::decode(ib::encode({headers, payload}, bytes), packet) == ib::packet_fault::none) {
        _room->packets.receive(_room->engine.state.subnet.at(_room->host.port_at(1).link), packet);
    }
}

std::vector<sent_packet> test_bench::take() {
    while (!_room->packets.is_idle()) {
        _room->packets.answer();
    }
    return std::exchange(_sent, {});
}

void test_bench::post(const queue_pair& qp, const std::vector<request>& list) {
    hca::qp& pair = _room->host.qp_at(qp.number());
    pair.sq.progress.started = true;
    pair.sq.runner.set(hca::queue_runner::packets);
    must(qp.try_post(list).error, "ibv_post_send");
    EXPECT_TRUE(_room->packets.resume_sends(_room->host, pair));
}

bool test_bench::send(hca::port_id /*from*/, std::span<const std::byte> packet) {
    ib::packet found{};
    EXPECT_EQ(ib::decode(packet, found), ib::packet_fault::none);
    _sent.push_back({found.headers, {found.payload.begin(), found.payload.end()}});
    return true;
}

} // namespace uhca::test
