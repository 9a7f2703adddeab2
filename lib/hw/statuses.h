// The verbs status that each syndrome of an error CQE stands for.
#pragma once

#include "hw/cqe.h"

#include <infiniband/verbs.h>
#include <string_view>

namespace uhca::hw {

struct error_status {
    syndrome code;
    ibv_wc_status status;
    std::string_view name; // after "IBV_WC_"
};

inline constexpr std::array<error_status, 19> error_statuses{{
    {syndrome::flushed, IBV_WC_WR_FLUSH_ERR, "WR_FLUSH_ERR"},
    {syndrome::local_length, IBV_WC_LOC_LEN_ERR, "LOC_LEN_ERR"},
    {syndrome::local_qp_operation, IBV_WC_LOC_QP_OP_ERR, "LOC_QP_OP_ERR"},
    {syndrome::local_ee_operation, IBV_WC_LOC_EEC_OP_ERR, "LOC_EEC_OP_ERR"},
    {syndrome::local_protection, IBV_WC_LOC_PROT_ERR, "LOC_PROT_ERR"},
    {syndrome::window_bind, IBV_WC_MW_BIND_ERR, "MW_BIND_ERR"},
    {syndrome::bad_response, IBV_WC_BAD_RESP_ERR, "BAD_RESP_ERR"},
    {syndrome::local_access, IBV_WC_LOC_ACCESS_ERR, "LOC_ACCESS_ERR"},
    {syndrome::remote_invalid_request, IBV_WC_REM_INV_REQ_ERR, "REM_INV_REQ_ERR"},
    {syndrome::remote_access, IBV_WC_REM_ACCESS_ERR, "REM_ACCESS_ERR"},
    {syndrome::remote_operation, IBV_WC_REM_OP_ERR, "REM_OP_ERR"},
    {syndrome::retries_exhausted, IBV_WC_RETRY_EXC_ERR, "RETRY_EXC_ERR"},
    {syndrome::rnr_retries_exhausted, IBV_WC_RNR_RETRY_EXC_ERR, "RNR_RETRY_EXC_ERR"},
    {syndrome::local_rdd_violation, IBV_WC_LOC_RDD_VIOL_ERR, "LOC_RDD_VIOL_ERR"},
    {syndrome::remote_invalid_rd_request, IBV_WC_REM_INV_RD_REQ_ERR, "REM_INV_RD_REQ_ERR"},
    {syndrome::remote_aborted, IBV_WC_REM_ABORT_ERR, "REM_ABORT_ERR"},
    {syndrome::invalid_ee_number, IBV_WC_INV_EECN_ERR, "INV_EECN_ERR"},
    {syndrome::invalid_ee_state, IBV_WC_INV_EEC_STATE_ERR, "INV_EEC_STATE_ERR"},
    {syndrome{0x3f}, IBV_WC_GENERAL_ERR, "GENERAL_ERR"}, // like any other that is not listed
}};

[[nodiscard]] constexpr const error_status& status_of(syndrome code) {
    for (const error_status& each : error_statuses) {
        if (each.code == code) {
            return each;
        }
    }
    return error_statuses.back();
}

} // namespace uhca::hw
