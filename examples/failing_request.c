/*
 * Tests error handling with injected faults. A QP writes to itself over a link that loses a
 * tenth of its packets, which it survives, until its fifth request is made to fail.
 *
 *     uhca run --private -- build/examples/failing_request
 */
#include <stdio.h>
#include <stdlib.h>
#include <uhca/fault.h>

enum { requests = 6, message_bytes = 16384, access = IBV_ACCESS_REMOTE_WRITE };

static void require(int holds, const char* what) {
    if (!holds) {
        perror(what);
        exit(EXIT_FAILURE);
    }
}

static int64_t injected(int64_t fault) {
    if (fault < 0) {
        perror(uhca_last_error());
        exit(EXIT_FAILURE);
    }
    return fault;
}

static void connect_to_itself(struct ibv_qp* qp) {
    struct ibv_port_attr port;
    require(ibv_query_port(qp->context, 1, &port) == 0, "ibv_query_port");
    struct ibv_qp_attr attributes = {.port_num = 1,
                                     .qp_access_flags = access,
                                     .path_mtu = IBV_MTU_1024,
                                     .dest_qp_num = qp->qp_num,
                                     .ah_attr = {.dlid = port.lid, .port_num = 1},
                                     .timeout = 12,
                                     .retry_cnt = 7};
    const int masks[] = {[IBV_QPS_INIT] = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                         [IBV_QPS_RTR] = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
                                         IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                                         IBV_QP_MIN_RNR_TIMER,
                         [IBV_QPS_RTS] = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                                         IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC};
    for (enum ibv_qp_state state = IBV_QPS_INIT; state <= IBV_QPS_RTS; ++state) {
        attributes.qp_state = state;
        require(ibv_modify_qp(qp, &attributes, IBV_QP_STATE | masks[state]) == 0, "ibv_modify_qp");
    }
}

static enum ibv_wc_status write_once(struct ibv_qp* qp, const struct ibv_mr* mr) {
    struct ibv_sge source = {(uintptr_t)mr->addr, message_bytes, mr->lkey};
    struct ibv_send_wr request = {.sg_list = &source,
                                  .num_sge = 1,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .send_flags = IBV_SEND_SIGNALED,
                                  .wr.rdma = {source.addr + message_bytes, mr->rkey}};
    struct ibv_send_wr* refused = NULL;
    require(ibv_post_send(qp, &request, &refused) == 0, "ibv_post_send");
    struct ibv_wc completion;
    int found = 0;
    while (found == 0) {
        found = ibv_poll_cq(qp->send_cq, 1, &completion);
    }
    require(found == 1, "ibv_poll_cq");
    return completion.status;
}

int main(void) {
    static char memory[2 * message_bytes];
    struct ibv_device** devices = ibv_get_device_list(NULL);
    require(devices != NULL && devices[0] != NULL, "finding a device");
    struct ibv_context* context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    require(context != NULL, "ibv_open_device");
    struct ibv_pd* pd = ibv_alloc_pd(context);
    struct ibv_cq* cq = ibv_create_cq(context, 1, NULL, NULL, 0);
    require(pd != NULL && cq != NULL, "creating a PD and a CQ");
    struct ibv_mr* mr = ibv_reg_mr(pd, memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | access);
    struct ibv_qp_init_attr shape = {.send_cq = cq,
                                     .recv_cq = cq,
                                     .cap = {.max_send_wr = 1, .max_send_sge = 1},
                                     .qp_type = IBV_QPT_RC};
    struct ibv_qp* qp = ibv_create_qp(pd, &shape);
    require(mr != NULL && qp != NULL, "creating a region and a QP");
    connect_to_itself(qp);

    const struct uhca_link_fault lossy = {.kind = UHCA_FAULT_DROP, .share = 0.1, .seed = 1};
    const int64_t loss = injected(uhca_fault_link(&lossy));
    const int64_t failure = injected(uhca_fault_fail_request(qp, 5, IBV_WC_REM_ACCESS_ERR));

    for (int number = 1; number <= requests; ++number) {
        printf("request %d: %s\n", number, ibv_wc_status_str(write_once(qp, mr)));
    }
    printf("%lld packets were dropped\n", (long long)injected(uhca_fault_hits(loss)));

    injected(uhca_fault_clear(loss));
    injected(uhca_fault_clear(failure));
    return ibv_destroy_qp(qp) != 0 || ibv_dereg_mr(mr) != 0 || ibv_destroy_cq(cq) != 0 ||
           ibv_dealloc_pd(pd) != 0 || ibv_close_device(context) != 0;
}
