/*
 * Sends a message from a QP on port 1 to a QP on port 2, and prints the QP number and the port of
 * both completions, which uhcadv_poll_cq reports.
 *
 *     uhca run -- build/examples/completion_ports
 */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <uhca/uhcadv.h>

enum { message_bytes = 64, patience_seconds = 30 };

static _Noreturn void fail(int error, const char* what) {
    errno = error;
    perror(what);
    exit(EXIT_FAILURE);
}

static void check(int error, const char* what) {
    if (error != 0) {
        fail(error, what);
    }
}

static void* created(void* object, const char* what) {
    if (object == NULL) {
        fail(errno, what);
    }
    return object;
}

static struct ibv_context* open_uhca_device(void) {
    struct ibv_device** devices = created(ibv_get_device_list(NULL), "ibv_get_device_list");
    struct ibv_device** device = devices;
    while (*device != NULL && !uhcadv_is_supported(*device)) {
        ++device;
    }
    check(*device == NULL ? ENODEV : 0, "looking for a device that the uhca provider drives");
    struct ibv_context* context = created(ibv_open_device(*device), "ibv_open_device");
    ibv_free_device_list(devices);
    return context;
}

static struct ibv_qp* create_qp(struct ibv_pd* pd, struct ibv_cq* cq) {
    struct ibv_qp_init_attr attributes = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = IBV_QPT_UC,
        .sq_sig_all = 1};
    return created(ibv_create_qp(pd, &attributes), "ibv_create_qp");
}

static void connect_qp(struct ibv_qp* qp, uint8_t port, const struct ibv_qp* peer,
                       uint8_t peer_port) {
    struct ibv_port_attr far_end;
    check(ibv_query_port(qp->context, peer_port, &far_end), "ibv_query_port");

    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .port_num = port,
                                     .path_mtu = IBV_MTU_1024,
                                     .dest_qp_num = peer->qp_num,
                                     .ah_attr = {.dlid = far_end.lid, .port_num = port}};
    check(ibv_modify_qp(qp, &attributes,
                        IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
          "moving to INIT");
    attributes.qp_state = IBV_QPS_RTR;
    check(
        ibv_modify_qp(qp, &attributes,
                      IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN),
        "moving to RTR");
    attributes.qp_state = IBV_QPS_RTS;
    check(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | IBV_QP_SQ_PSN), "moving to RTS");
}

static void print_next_completion(struct ibv_cq* cq) {
    const time_t deadline = time(NULL) + patience_seconds;
    struct uhcadv_wc completion;
    int found = 0;
    while ((found = uhcadv_poll_cq(cq, 1, &completion)) == 0) {
        check(time(NULL) > deadline ? ETIMEDOUT : 0, "waiting for a completion");
    }
    check(found < 0 ? -found : 0, "uhcadv_poll_cq");
    printf("%s: %s on QP 0x%06x, port %u\n",
           completion.wc.opcode == IBV_WC_SEND ? "send" : "receive",
           ibv_wc_status_str(completion.wc.status), completion.wc.qp_num, completion.port_num);
}

int main(void) {
    static char buffers[2][message_bytes] = {"across the switch"};

    struct ibv_context* context = open_uhca_device();
    struct ibv_pd* pd = created(ibv_alloc_pd(context), "ibv_alloc_pd");
    struct ibv_mr* mr =
        created(ibv_reg_mr(pd, buffers, sizeof buffers, IBV_ACCESS_LOCAL_WRITE), "ibv_reg_mr");
    struct ibv_cq* cq = created(ibv_create_cq(context, 2, NULL, NULL, 0), "ibv_create_cq");
    struct ibv_qp* sender = create_qp(pd, cq);
    struct ibv_qp* receiver = create_qp(pd, cq);
    connect_qp(sender, 1, receiver, 2);
    connect_qp(receiver, 2, sender, 1);

    struct ibv_sge to = {(uintptr_t)buffers[1], message_bytes, mr->lkey};
    struct ibv_recv_wr receive = {.sg_list = &to, .num_sge = 1};
    struct ibv_recv_wr* refused_receive = NULL;
    check(ibv_post_recv(receiver, &receive, &refused_receive), "ibv_post_recv");

    struct ibv_sge from = {(uintptr_t)buffers[0], message_bytes, mr->lkey};
    struct ibv_send_wr send = {.sg_list = &from, .num_sge = 1, .opcode = IBV_WR_SEND};
    struct ibv_send_wr* refused_send = NULL;
    check(ibv_post_send(sender, &send, &refused_send), "ibv_post_send");

    print_next_completion(cq);
    print_next_completion(cq);
    printf("received \"%s\"\n", buffers[1]);

    check(ibv_destroy_qp(receiver), "ibv_destroy_qp");
    check(ibv_destroy_qp(sender), "ibv_destroy_qp");
    check(ibv_destroy_cq(cq), "ibv_destroy_cq");
    check(ibv_dereg_mr(mr), "ibv_dereg_mr");
    check(ibv_dealloc_pd(pd), "ibv_dealloc_pd");
    return ibv_close_device(context);
}
