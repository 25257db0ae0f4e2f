// The part of DPDK that Rust cannot call: inline functions, and structures whose layout changes between releases.
// Functions that can fail return a negative errno.

#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_mbuf.h>

#define POOL_CACHE_SIZE 256
#define MAX_FRAME_LENGTH 9728u
// The Ethernet header, two VLAN tags and the frame check sequence.
#define LINK_OVERHEAD 26

struct tapline_port {
    uint32_t queue_count; // in: the requested count; out: the configured count
    uint32_t ring_size;   // in and out, like queue_count
    int32_t mtu_error;    // out
    uint16_t id;
    uint8_t rss_key_unit[2];
    bool is_queue_count_fixed;
    bool is_virtual;
    bool has_symmetric_rss; // out
};

struct tapline_packet {
    struct rte_mbuf *buffer;
    const uint8_t *data; // null if the packet is in several buffers
    uint32_t length;
};

int tapline_init(int count, char **arguments) {
    return rte_eal_init(count, arguments) < 0 ? -rte_errno : 0;
}

int tapline_find_port(const char *name, uint16_t *id) {
    return rte_eth_dev_get_port_by_name(name, id);
}

static uint16_t choose_queue_count(const struct tapline_port *port, const struct rte_eth_dev_info *info) {
    // A virtual device spreads packets over all the queues it was created with, whatever is configured.
    if (port->is_queue_count_fixed) return port->queue_count;
    if (port->is_virtual && info->max_rx_queues <= 16) return info->max_rx_queues;
    return info->flow_type_rss_offloads & RTE_ETH_RSS_IP ? RTE_MIN(port->queue_count, info->max_rx_queues) : 1;
}

int tapline_start_port(struct tapline_port *port) {
    struct rte_eth_dev_info info;
    int error = rte_eth_dev_info_get(port->id, &info);
    if (error) return error;
    uint16_t queue_count = port->queue_count = choose_queue_count(port, &info);

    // Jumbo frames arrive as chains of ordinary buffers, or else need buffers of their own size.
    struct rte_eth_conf conf = {0};
    conf.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_SCATTER;
    uint32_t max_length = RTE_MIN(info.max_rx_pktlen, MAX_FRAME_LENGTH);
    conf.rxmode.mtu = RTE_MAX(RTE_MIN(max_length - LINK_OVERHEAD, (uint32_t)info.max_mtu), (uint32_t)RTE_ETHER_MTU);
    uint16_t buffer_size = RTE_PKTMBUF_HEADROOM + (conf.rxmode.offloads ? 2048 : RTE_MAX(RTE_ALIGN_CEIL(max_length, 1024), 2048u));
    if (port->is_virtual && !conf.rxmode.offloads) buffer_size = RTE_PKTMBUF_HEADROOM + 16384;

    uint8_t key[UINT8_MAX];
    for (size_t index = 0; index < sizeof key; index++) key[index] = port->rss_key_unit[index % 2];
    port->has_symmetric_rss = queue_count > 1 && (info.flow_type_rss_offloads & RTE_ETH_RSS_IP);
    if (port->has_symmetric_rss) {
        conf.rxmode.mq_mode = RTE_ETH_MQ_RX_RSS;
        conf.rx_adv_conf.rss_conf.rss_hf = info.flow_type_rss_offloads & RTE_ETH_RSS_IP;
        conf.rx_adv_conf.rss_conf.rss_key = key;
        conf.rx_adv_conf.rss_conf.rss_key_len = info.hash_key_size ? info.hash_key_size : 40;
    }

    // Nothing is sent, but some drivers start only with as many transmit queues as receive queues.
    uint16_t tx_queue_count = RTE_MIN(queue_count, info.max_tx_queues);
    if ((error = rte_eth_dev_configure(port->id, queue_count, tx_queue_count, &conf))) return error;
    // mlx5 takes its frame size from the kernel's interface, which older releases change only in this call. A driver
    // that cannot set it keeps the MTU that it was configured with.
    if (!port->is_virtual) port->mtu_error = rte_eth_dev_set_mtu(port->id, conf.rxmode.mtu);
    uint16_t rx_ring_size = RTE_MIN(port->ring_size, 32768u), tx_ring_size = 128;
    if ((error = rte_eth_dev_adjust_nb_rx_tx_desc(port->id, &rx_ring_size, &tx_ring_size))) return error;
    port->ring_size = rx_ring_size;

    int node = rte_eth_dev_socket_id(port->id);
    for (uint16_t queue = 0; queue < queue_count; queue++) {
        char name[RTE_MEMPOOL_NAMESIZE];
        snprintf(name, sizeof name, "tapline_%u_%u", port->id, queue);
        struct rte_mempool *pool = rte_pktmbuf_pool_create(name, rx_ring_size + 8 * POOL_CACHE_SIZE, POOL_CACHE_SIZE, 0, buffer_size, node);
        if (!pool) return -rte_errno;
        if ((error = rte_eth_rx_queue_setup(port->id, queue, rx_ring_size, node, NULL, pool))) return error;
    }
    for (uint16_t queue = 0; queue < tx_queue_count; queue++) {
        if ((error = rte_eth_tx_queue_setup(port->id, queue, tx_ring_size, node, NULL))) return error;
    }
    if ((error = rte_eth_dev_start(port->id))) return error;
    error = rte_eth_promiscuous_enable(port->id);
    return error == -ENOTSUP ? 0 : error;
}

void tapline_close_port(uint16_t id) {
    rte_eth_promiscuous_disable(id);
    rte_eth_dev_stop(id);
    rte_eth_dev_close(id);
}

// Frees the `held_count` packets of the previous call, and receives up to `max_count` into the same array.
uint16_t tapline_receive(uint16_t id, uint16_t queue, struct tapline_packet *packets, uint16_t held_count, uint16_t max_count) {
    // Only a registered thread gets a mempool cache.
    static __thread bool is_registered;
    if (unlikely(!is_registered)) {
        rte_thread_register();
        is_registered = true;
    }
    struct rte_mbuf *buffers[UINT8_MAX + 1];
    for (uint16_t index = 0; index < held_count; index++) buffers[index] = packets[index].buffer;
    rte_pktmbuf_free_bulk(buffers, held_count);

    uint16_t count = rte_eth_rx_burst(id, queue, buffers, RTE_MIN(max_count, RTE_DIM(buffers)));
    for (uint16_t index = 0; index < count; index++) {
        struct rte_mbuf *buffer = buffers[index];
        const uint8_t *data = buffer->nb_segs == 1 ? rte_pktmbuf_mtod(buffer, const uint8_t *) : NULL;
        packets[index] = (struct tapline_packet){buffer, data, buffer->pkt_len};
    }
    return count;
}

void tapline_linearize(const struct rte_mbuf *buffer, uint8_t *destination) {
    for (; buffer; destination += buffer->data_len, buffer = buffer->next) {
        memcpy(destination, rte_pktmbuf_mtod(buffer, const void *), buffer->data_len);
    }
}

int tapline_count_pending(uint16_t id, uint16_t queue) {
    return rte_eth_rx_queue_count(id, queue);
}

int tapline_read_drops(uint16_t id, uint64_t *missed_count, uint64_t *error_count) {
    struct rte_eth_stats stats;
    int error = rte_eth_stats_get(id, &stats);
    if (error) return error;
    *missed_count = stats.imissed;
    *error_count = stats.ierrors;
    return 0;
}

bool tapline_has_link(uint16_t id) {
    struct rte_eth_link link;
    return rte_eth_link_get_nowait(id, &link) != 0 || link.link_status == RTE_ETH_LINK_UP;
}
