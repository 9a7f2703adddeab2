// A preload that logs or spoils what a program hands to ibv_post_send, as a faulty device might.
// SABOTAGE is "log", or names what happens to each process's 7th request: "spoil" or "lose".

#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <infiniband/verbs.h>
#include <string_view>

namespace {

decltype(ibv_context_ops::post_send) real_post_send;

void spoil(ibv_send_wr& request) {
    if (request.opcode == IBV_WR_RDMA_READ) {
        --request.sg_list->length;
    } else if (request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        ++request.wr.atomic.compare_add;
    } else {
        reinterpret_cast<unsigned char*>(request.sg_list->addr)[request.sg_list->length / 2] ^= 1;
    }
}

void log(const ibv_qp* qp, const ibv_send_wr* request) {
    int count = 0;
    int signalled = 0;
    for (const ibv_send_wr* each = request; each != nullptr; each = each->next) {
        ++count;
        signalled += (each->send_flags & IBV_SEND_SIGNALED) != 0 ? 1 : 0;
    }
    std::fprintf(stderr, "post type=%d count=%d signalled=%d inline=%d odd=%d srq=%d events=%d\n",
                 qp->qp_type, count, signalled,
                 (request->send_flags & IBV_SEND_INLINE) != 0 ? 1 : 0,
                 static_cast<int>(request->sg_list->addr % 2), qp->srq != nullptr ? 1 : 0,
                 qp->recv_cq->channel != nullptr ? 1 : 0);
}

int post_send(ibv_qp* qp, ibv_send_wr* request, ibv_send_wr** refused) {
    static int posts = 0;
    const char* variable = std::getenv("SABOTAGE");
    const std::string_view deed = variable == nullptr ? "" : variable;
    if (deed == "log") {
        log(qp, request);
    }
    if (++posts != 7) {
        return real_post_send(qp, request, refused);
    }
    ibv_sge piece = *request->sg_list;
    ibv_send_wr copy = *request;
    copy.sg_list = &piece;
    if (deed == "spoil") {
        spoil(copy);
    } else if (deed == "lose") {
        ++copy.wr.ud.remote_qkey;
    }
    return real_post_send(qp, &copy, refused);
}

} // namespace

[[gnu::visibility("default")]] ibv_context* ibv_open_device(ibv_device* device) {
    auto* real = reinterpret_cast<decltype(&ibv_open_device)>(dlsym(RTLD_NEXT, "ibv_open_device"));
    ibv_context* context = real(device);
    if (context != nullptr) {
        real_post_send = context->ops.post_send;
        context->ops.post_send = post_send;
    }
    return context;
}
