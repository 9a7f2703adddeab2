#include "domain.h"

#include "address_handle.h"
#include "context.h"
#include "refusal.h"

namespace uhca::provider {

protection_domain::protection_domain(device_context& opened)
    : ibv_pd{}, device(opened), _vectors(std::make_unique<vector_pool>(*this)) {
    abi::command<ib_uverbs_alloc_pd> command{};
    abi::response<ib_uverbs_alloc_pd_resp, mthca_alloc_pd_resp> response{};
    check(abi::ibv_cmd_alloc_pd(&device.verbs, this, &command, sizeof command, &response,
                                sizeof response));
    context = &device.verbs;
    number = response.driver.pdn;
}

protection_domain::protection_domain(protection_domain& wrapped,
                                     const ibv_parent_domain_init_attr& attributes)
    : ibv_pd{wrapped.context, wrapped.handle}, device(wrapped.device), number(wrapped.number),
      base(use(&wrapped)), thread(use(static_cast<thread_domain*>(attributes.td))) {
    if ((attributes.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) != 0) {
        require(attributes.alloc != nullptr && attributes.free != nullptr, EINVAL);
        allocate = attributes.alloc;
        release = attributes.free;
    }
    if ((attributes.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT) != 0) {
        allocator_context = attributes.pd_context;
    }
}

protection_domain::~protection_domain() = default;

protection_domain& protection_domain::checked(ibv_pd* pd, const ibv_context* owner) {
    require(pd != nullptr && pd->context == owner, EINVAL);
    return of(pd);
}

namespace {

ibv_pd* alloc_pd(ibv_context* opened) {
    return object_from([&] { return new protection_domain{device_context::of(opened)}; });
}

ibv_pd* alloc_parent_domain(ibv_context* opened, ibv_parent_domain_init_attr* attributes) {
    return object_from([&] {
        constexpr std::uint32_t known =
            IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT;
        require(attributes != nullptr && (attributes->comp_mask & ~known) == 0, EINVAL);
        require(attributes->td == nullptr || attributes->td->context == opened, EINVAL);
        protection_domain& wrapped = protection_domain::checked(attributes->pd, opened);
        require(!wrapped.is_parent(), EINVAL);
        return new protection_domain{wrapped, *attributes};
    });
}

int dealloc_pd(ibv_pd* pd) {
    return status_of([&] {
        protection_domain& domain = protection_domain::of(pd);
        require(domain.users == 0, EBUSY);
        if (!domain.is_parent()) {
            domain.vectors().release_pages();
            check(abi::ibv_cmd_dealloc_pd(pd));
        }
        delete &domain;
    });
}

ibv_td* alloc_td(ibv_context* opened, ibv_td_init_attr* attributes) {
    return object_from([&] {
        require(attributes != nullptr && attributes->comp_mask == 0, EINVAL);
        return new thread_domain{{opened}, {}};
    });
}

int dealloc_td(ibv_td* td) {
    return status_of([&] {
        auto* const domain = static_cast<thread_domain*>(td);
        require(domain->users == 0, EBUSY);
        delete domain;
    });
}

} // namespace

void add_domain_verbs(abi::context_ops& ops) {
    ops.alloc_pd = alloc_pd;
    ops.alloc_parent_domain = alloc_parent_domain;
    ops.dealloc_pd = dealloc_pd;
    ops.alloc_td = alloc_td;
    ops.dealloc_td = dealloc_td;
}

} // namespace uhca::provider
