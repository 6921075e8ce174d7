// Written by `cargo xtask bindgen` from rdma-core's headers. Do not edit.

structures! {
    timespec { tv_sec tv_nsec }
    sockaddr { sa_family sa_data }
    sockaddr_storage { ss_family }
    in_addr { s_addr }
    sockaddr_in { sin_family sin_port sin_addr sin_zero }
    sockaddr_in6 { sin6_family sin6_port sin6_flowinfo sin6_addr sin6_scope_id }
    ib_uverbs_flow_action_esp_encap { len type_ }
    ib_uverbs_flow_action_esp { spi seq tfc_pad flags hard_limit_pkts }
    ibv_gid_entry { gid gid_index port_num gid_type ndev_ifindex }
    ibv_alloc_dm_attr { length log_align_req comp_mask }
    ibv_dm { context memcpy_to_dm memcpy_from_dm comp_mask handle }
    ibv_device_attr { fw_ver node_guid sys_image_guid max_mr_size page_size_cap vendor_id vendor_part_id hw_ver max_qp max_qp_wr device_cap_flags max_sge max_sge_rd max_cq max_cqe max_mr max_pd max_qp_rd_atom max_ee_rd_atom max_res_rd_atom max_qp_init_rd_atom max_ee_init_rd_atom atomic_cap max_ee max_rdd max_mw max_raw_ipv6_qp max_raw_ethy_qp max_mcast_grp max_mcast_qp_attach max_total_mcast_qp_attach max_ah max_fmr max_map_per_fmr max_srq max_srq_wr max_srq_sge max_pkeys local_ca_ack_delay phys_port_cnt }
    ibv_query_device_ex_input { comp_mask }
    ibv_odp_caps { general_caps per_transport_caps }
    ibv_tso_caps { max_tso supported_qpts }
    ibv_rss_caps { supported_qpts max_rwq_indirection_tables max_rwq_indirection_table_size rx_hash_fields_mask rx_hash_function }
    ibv_packet_pacing_caps { qp_rate_limit_min qp_rate_limit_max supported_qpts }
    ibv_tm_caps { max_rndv_hdr_size max_num_tags flags max_ops max_sge }
    ibv_cq_moderation_caps { max_cq_count max_cq_period }
    ibv_pci_atomic_caps { fetch_add swap compare_swap }
    ibv_device_attr_ex { orig_attr comp_mask odp_caps completion_timestamp_mask hca_core_clock device_cap_flags_ex tso_caps rss_caps max_wq_type_rq packet_pacing_caps raw_packet_caps tm_caps cq_mod_caps max_dm_size pci_atomic_caps xrc_odp_caps phys_port_cnt_ex }
    ibv_port_attr { state max_mtu active_mtu gid_tbl_len port_cap_flags max_msg_sz bad_pkey_cntr qkey_viol_cntr pkey_tbl_len lid sm_lid lmc max_vl_num sm_sl subnet_timeout init_type_reply active_width active_speed phys_state link_layer flags port_cap_flags2 }
    ibv_async_event { element event_type }
    ibv_wc { wr_id status opcode vendor_err byte_len qp_num src_qp wc_flags pkey_index slid sl dlid_path_bits }
    ibv_mw_bind_info { mr addr length mw_access_flags }
    ibv_pd { context handle }
    ibv_td_init_attr { comp_mask }
    ibv_td { context }
    ibv_xrcd_init_attr { comp_mask fd oflags }
    ibv_xrcd { context }
    ibv_mr { context pd addr length handle lkey rkey }
    ibv_mw { context pd rkey handle type_ }
    ibv_global_route { dgid flow_label sgid_index hop_limit traffic_class }
    ibv_grh { version_tclass_flow paylen next_hdr hop_limit sgid dgid }
    ibv_ah_attr { grh dlid sl src_path_bits static_rate is_global port_num }
    ibv_srq_attr { max_wr max_sge srq_limit }
    ibv_srq_init_attr { srq_context attr }
    ibv_tm_cap { max_num_tags max_ops }
    ibv_srq_init_attr_ex { srq_context attr comp_mask srq_type pd xrcd cq tm_cap }
    ibv_wq_init_attr { wq_context wq_type max_wr max_sge pd cq comp_mask create_flags }
    ibv_wq_attr { attr_mask wq_state curr_wq_state flags flags_mask }
    ibv_rwq_ind_table { context ind_tbl_handle ind_tbl_num comp_mask }
    ibv_rwq_ind_table_init_attr { log_ind_tbl_size ind_tbl comp_mask }
    ibv_qp_cap { max_send_wr max_recv_wr max_send_sge max_recv_sge max_inline_data }
    ibv_qp_init_attr { qp_context send_cq recv_cq srq cap qp_type sq_sig_all }
    ibv_rx_hash_conf { rx_hash_function rx_hash_key_len rx_hash_key rx_hash_fields_mask }
    ibv_qp_init_attr_ex { qp_context send_cq recv_cq srq cap qp_type sq_sig_all comp_mask pd xrcd create_flags max_tso_header rwq_ind_tbl rx_hash_conf source_qpn send_ops_flags }
    ibv_qp_open_attr { comp_mask qp_num xrcd qp_context qp_type }
    ibv_qp_attr { qp_state cur_qp_state path_mtu path_mig_state qkey rq_psn sq_psn dest_qp_num qp_access_flags cap ah_attr alt_ah_attr pkey_index alt_pkey_index en_sqd_async_notify sq_draining max_rd_atomic max_dest_rd_atomic min_rnr_timer port_num timeout retry_cnt rnr_retry alt_port_num alt_timeout rate_limit }
    ibv_qp_rate_limit_attr { rate_limit max_burst_sz typical_pkt_sz comp_mask }
    ibv_sge { addr length lkey }
    ibv_send_wr { wr_id next sg_list num_sge opcode send_flags wr qp_type }
    ibv_recv_wr { wr_id next sg_list num_sge }
    ibv_ops_wr { wr_id next opcode flags tm }
    ibv_mw_bind { wr_id send_flags bind_info }
    ibv_srq { context srq_context pd handle mutex cond events_completed }
    ibv_wq { context wq_context pd cq wq_num handle state wq_type post_recv mutex cond events_completed comp_mask }
    ibv_qp { context qp_context pd send_cq recv_cq srq handle qp_num state qp_type mutex cond events_completed }
    ibv_comp_channel { context fd refcnt }
    ibv_cq { context channel cq_context handle cqe mutex cond comp_events_completed async_events_completed }
    ibv_poll_cq_attr { comp_mask }
    ibv_wc_tm_info { tag priv_ }
    ibv_cq_ex { context channel cq_context handle cqe mutex cond comp_events_completed async_events_completed comp_mask status wr_id start_poll next_poll end_poll read_opcode read_vendor_err read_byte_len read_imm_data read_qp_num read_src_qp read_wc_flags read_slid read_sl read_dlid_path_bits read_completion_ts read_cvlan read_flow_tag read_tm_info read_completion_wallclock_ns }
    ibv_moderate_cq { cq_count cq_period }
    ibv_modify_cq_attr { attr_mask moderate }
    ibv_ah { context pd handle }
    ibv_flow_attr { comp_mask type_ size priority num_of_specs port flags }
    ibv_flow { comp_mask context handle }
    ibv_flow_action { context }
    ibv_flow_action_esp_attr { esp_attr keymat_proto keymat_len keymat_ptr replay_proto replay_len replay_ptr esp_encap comp_mask esn }
    ibv_device { node_type transport_type name dev_name dev_path ibdev_path }
    ibv_context_ops { alloc_mw bind_mw dealloc_mw poll_cq req_notify_cq post_srq_recv post_send post_recv }
    ibv_context { device ops cmd_fd async_fd num_comp_vectors mutex abi_compat }
    ibv_cq_init_attr_ex { cqe cq_context channel comp_vector wc_flags comp_mask flags parent_domain }
    ibv_parent_domain_init_attr { pd td comp_mask alloc free pd_context }
    ibv_counters_init_attr { comp_mask }
    ibv_counters { context }
    ibv_counter_attach_attr { counter_desc index comp_mask }
    ibv_values_ex { comp_mask raw_clock }
    verbs_context { query_port advise_mr alloc_null_mr read_counters attach_counters_point_flow create_counters destroy_counters reg_dm_mr alloc_dm free_dm modify_flow_action_esp destroy_flow_action create_flow_action_esp modify_qp_rate_limit alloc_parent_domain dealloc_td alloc_td modify_cq post_srq_ops destroy_rwq_ind_table create_rwq_ind_table destroy_wq modify_wq create_wq query_rt_values create_cq_ex priv_ query_device_ex ibv_destroy_flow ABI_placeholder2 ibv_create_flow ABI_placeholder1 open_qp create_qp_ex get_srq_num create_srq_ex open_xrcd close_xrcd sz context }
    ibv_sa_path_rec { dgid sgid dlid slid raw_traffic flow_label hop_limit traffic_class reversible numb_path pkey sl mtu_selector mtu rate_selector rate packet_life_time_selector packet_life_time preference }
    rdma_ib_addr { sgid dgid pkey }
    rdma_addr { addr }
    rdma_route { addr path_rec num_paths }
    rdma_event_channel { fd }
    rdma_cm_id { verbs channel context qp route ps port_num event send_cq_channel send_cq recv_cq_channel recv_cq srq pd qp_type }
    rdma_conn_param { private_data private_data_len responder_resources initiator_depth flow_control retry_count rnr_retry_count srq qp_num }
    rdma_ud_param { private_data private_data_len ah_attr qp_num qkey }
    rdma_cm_event { id listen_id event status param }
}

constants! {
    IB_UVERBS_QPF_GRH_REQUIRED
    IB_UVERBS_FLOW_ACTION_ESP_KEYMAT_AES_GCM
    IB_UVERBS_FLOW_ACTION_ESP_REPLAY_NONE
    IB_UVERBS_FLOW_ACTION_ESP_REPLAY_BMP
    IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH
    IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_WRITE
    IB_UVERBS_ADVISE_MR_ADVICE_PREFETCH_NO_FAULT
    IBV_GID_TYPE_IB
    IBV_GID_TYPE_ROCE_V1
    IBV_GID_TYPE_ROCE_V2
    IBV_NODE_UNKNOWN
    IBV_NODE_CA
    IBV_NODE_SWITCH
    IBV_NODE_ROUTER
    IBV_NODE_RNIC
    IBV_NODE_USNIC
    IBV_NODE_USNIC_UDP
    IBV_NODE_UNSPECIFIED
    IBV_TRANSPORT_UNKNOWN
    IBV_TRANSPORT_IB
    IBV_TRANSPORT_IWARP
    IBV_TRANSPORT_USNIC
    IBV_TRANSPORT_USNIC_UDP
    IBV_TRANSPORT_UNSPECIFIED
    IBV_DEVICE_RESIZE_MAX_WR
    IBV_DEVICE_BAD_PKEY_CNTR
    IBV_DEVICE_BAD_QKEY_CNTR
    IBV_DEVICE_RAW_MULTI
    IBV_DEVICE_AUTO_PATH_MIG
    IBV_DEVICE_CHANGE_PHY_PORT
    IBV_DEVICE_UD_AV_PORT_ENFORCE
    IBV_DEVICE_CURR_QP_STATE_MOD
    IBV_DEVICE_SHUTDOWN_PORT
    IBV_DEVICE_INIT_TYPE
    IBV_DEVICE_PORT_ACTIVE_EVENT
    IBV_DEVICE_SYS_IMAGE_GUID
    IBV_DEVICE_RC_RNR_NAK_GEN
    IBV_DEVICE_SRQ_RESIZE
    IBV_DEVICE_N_NOTIFY_CQ
    IBV_DEVICE_MEM_WINDOW
    IBV_DEVICE_UD_IP_CSUM
    IBV_DEVICE_XRC
    IBV_DEVICE_MEM_MGT_EXTENSIONS
    IBV_DEVICE_MEM_WINDOW_TYPE_2A
    IBV_DEVICE_MEM_WINDOW_TYPE_2B
    IBV_DEVICE_RC_IP_CSUM
    IBV_DEVICE_RAW_IP_CSUM
    IBV_DEVICE_MANAGED_FLOW_STEERING
    IBV_FORK_DISABLED
    IBV_FORK_ENABLED
    IBV_FORK_UNNEEDED
    IBV_ATOMIC_NONE
    IBV_ATOMIC_HCA
    IBV_ATOMIC_GLOB
    IBV_MTU_256
    IBV_MTU_512
    IBV_MTU_1024
    IBV_MTU_2048
    IBV_MTU_4096
    IBV_PORT_NOP
    IBV_PORT_DOWN
    IBV_PORT_INIT
    IBV_PORT_ARMED
    IBV_PORT_ACTIVE
    IBV_PORT_ACTIVE_DEFER
    IBV_LINK_LAYER_UNSPECIFIED
    IBV_LINK_LAYER_INFINIBAND
    IBV_LINK_LAYER_ETHERNET
    IBV_EVENT_CQ_ERR
    IBV_EVENT_QP_FATAL
    IBV_EVENT_QP_REQ_ERR
    IBV_EVENT_QP_ACCESS_ERR
    IBV_EVENT_COMM_EST
    IBV_EVENT_SQ_DRAINED
    IBV_EVENT_PATH_MIG
    IBV_EVENT_PATH_MIG_ERR
    IBV_EVENT_DEVICE_FATAL
    IBV_EVENT_PORT_ACTIVE
    IBV_EVENT_PORT_ERR
    IBV_EVENT_LID_CHANGE
    IBV_EVENT_PKEY_CHANGE
    IBV_EVENT_SM_CHANGE
    IBV_EVENT_SRQ_ERR
    IBV_EVENT_SRQ_LIMIT_REACHED
    IBV_EVENT_QP_LAST_WQE_REACHED
    IBV_EVENT_CLIENT_REREGISTER
    IBV_EVENT_GID_CHANGE
    IBV_EVENT_WQ_FATAL
    IBV_WC_SUCCESS
    IBV_WC_LOC_LEN_ERR
    IBV_WC_LOC_QP_OP_ERR
    IBV_WC_LOC_EEC_OP_ERR
    IBV_WC_LOC_PROT_ERR
    IBV_WC_WR_FLUSH_ERR
    IBV_WC_MW_BIND_ERR
    IBV_WC_BAD_RESP_ERR
    IBV_WC_LOC_ACCESS_ERR
    IBV_WC_REM_INV_REQ_ERR
    IBV_WC_REM_ACCESS_ERR
    IBV_WC_REM_OP_ERR
    IBV_WC_RETRY_EXC_ERR
    IBV_WC_RNR_RETRY_EXC_ERR
    IBV_WC_LOC_RDD_VIOL_ERR
    IBV_WC_REM_INV_RD_REQ_ERR
    IBV_WC_REM_ABORT_ERR
    IBV_WC_INV_EECN_ERR
    IBV_WC_INV_EEC_STATE_ERR
    IBV_WC_FATAL_ERR
    IBV_WC_RESP_TIMEOUT_ERR
    IBV_WC_GENERAL_ERR
    IBV_WC_TM_ERR
    IBV_WC_TM_RNDV_INCOMPLETE
    IBV_WC_SEND
    IBV_WC_RDMA_WRITE
    IBV_WC_RDMA_READ
    IBV_WC_COMP_SWAP
    IBV_WC_FETCH_ADD
    IBV_WC_BIND_MW
    IBV_WC_LOCAL_INV
    IBV_WC_TSO
    IBV_WC_ATOMIC_WRITE
    IBV_WC_RECV
    IBV_WC_RECV_RDMA_WITH_IMM
    IBV_WC_TM_ADD
    IBV_WC_TM_DEL
    IBV_WC_TM_SYNC
    IBV_WC_TM_RECV
    IBV_WC_TM_NO_TAG
    IBV_WC_DRIVER1
    IBV_WC_DRIVER2
    IBV_WC_DRIVER3
    IBV_WC_EX_WITH_BYTE_LEN
    IBV_WC_EX_WITH_IMM
    IBV_WC_EX_WITH_QP_NUM
    IBV_WC_EX_WITH_SRC_QP
    IBV_WC_EX_WITH_SLID
    IBV_WC_EX_WITH_SL
    IBV_WC_EX_WITH_DLID_PATH_BITS
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP
    IBV_WC_EX_WITH_CVLAN
    IBV_WC_EX_WITH_FLOW_TAG
    IBV_WC_EX_WITH_TM_INFO
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
    IBV_WC_GRH
    IBV_WC_WITH_IMM
    IBV_WC_IP_CSUM_OK
    IBV_WC_WITH_INV
    IBV_WC_TM_SYNC_REQ
    IBV_WC_TM_MATCH
    IBV_WC_TM_DATA_VALID
    IBV_ACCESS_LOCAL_WRITE
    IBV_ACCESS_REMOTE_WRITE
    IBV_ACCESS_REMOTE_READ
    IBV_ACCESS_REMOTE_ATOMIC
    IBV_ACCESS_MW_BIND
    IBV_ACCESS_ZERO_BASED
    IBV_ACCESS_ON_DEMAND
    IBV_ACCESS_HUGETLB
    IBV_ACCESS_RELAXED_ORDERING
    IBV_MW_TYPE_1
    IBV_MW_TYPE_2
    IBV_SRQ_MAX_WR
    IBV_SRQ_LIMIT
    IBV_SRQT_BASIC
    IBV_SRQT_XRC
    IBV_SRQT_TM
    IBV_WQT_RQ
    IBV_WQS_RESET
    IBV_WQS_RDY
    IBV_WQS_ERR
    IBV_WQS_UNKNOWN
    IBV_QPT_RC
    IBV_QPT_UC
    IBV_QPT_UD
    IBV_QPT_RAW_PACKET
    IBV_QPT_XRC_SEND
    IBV_QPT_XRC_RECV
    IBV_QPT_DRIVER
    IBV_QP_STATE
    IBV_QP_CUR_STATE
    IBV_QP_EN_SQD_ASYNC_NOTIFY
    IBV_QP_ACCESS_FLAGS
    IBV_QP_PKEY_INDEX
    IBV_QP_PORT
    IBV_QP_QKEY
    IBV_QP_AV
    IBV_QP_PATH_MTU
    IBV_QP_TIMEOUT
    IBV_QP_RETRY_CNT
    IBV_QP_RNR_RETRY
    IBV_QP_RQ_PSN
    IBV_QP_MAX_QP_RD_ATOMIC
    IBV_QP_ALT_PATH
    IBV_QP_MIN_RNR_TIMER
    IBV_QP_SQ_PSN
    IBV_QP_MAX_DEST_RD_ATOMIC
    IBV_QP_PATH_MIG_STATE
    IBV_QP_CAP
    IBV_QP_DEST_QPN
    IBV_QP_RATE_LIMIT
    IBV_QPS_RESET
    IBV_QPS_INIT
    IBV_QPS_RTR
    IBV_QPS_RTS
    IBV_QPS_SQD
    IBV_QPS_SQE
    IBV_QPS_ERR
    IBV_QPS_UNKNOWN
    IBV_MIG_MIGRATED
    IBV_MIG_REARM
    IBV_MIG_ARMED
    IBV_WR_RDMA_WRITE
    IBV_WR_RDMA_WRITE_WITH_IMM
    IBV_WR_SEND
    IBV_WR_SEND_WITH_IMM
    IBV_WR_RDMA_READ
    IBV_WR_ATOMIC_CMP_AND_SWP
    IBV_WR_ATOMIC_FETCH_AND_ADD
    IBV_WR_LOCAL_INV
    IBV_WR_BIND_MW
    IBV_WR_SEND_WITH_INV
    IBV_WR_TSO
    IBV_WR_DRIVER1
    IBV_WR_ATOMIC_WRITE
    IBV_SEND_FENCE
    IBV_SEND_SIGNALED
    IBV_SEND_SOLICITED
    IBV_SEND_INLINE
    IBV_SEND_IP_CSUM
    IBV_WR_TAG_ADD
    IBV_WR_TAG_DEL
    IBV_WR_TAG_SYNC
    IBV_FLOW_ATTR_NORMAL
    IBV_FLOW_ATTR_ALL_DEFAULT
    IBV_FLOW_ATTR_MC_DEFAULT
    IBV_FLOW_ATTR_SNIFFER
    IBV_CQ_INIT_ATTR_MASK_FLAGS
    IBV_CQ_INIT_ATTR_MASK_PD
    IBV_CREATE_CQ_ATTR_SINGLE_THREADED
    IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN
    IBV_COUNTER_PACKETS
    IBV_COUNTER_BYTES
    RDMA_CM_EVENT_ADDR_RESOLVED
    RDMA_CM_EVENT_ADDR_ERROR
    RDMA_CM_EVENT_ROUTE_RESOLVED
    RDMA_CM_EVENT_ROUTE_ERROR
    RDMA_CM_EVENT_CONNECT_REQUEST
    RDMA_CM_EVENT_CONNECT_RESPONSE
    RDMA_CM_EVENT_CONNECT_ERROR
    RDMA_CM_EVENT_UNREACHABLE
    RDMA_CM_EVENT_REJECTED
    RDMA_CM_EVENT_ESTABLISHED
    RDMA_CM_EVENT_DISCONNECTED
    RDMA_CM_EVENT_DEVICE_REMOVAL
    RDMA_CM_EVENT_MULTICAST_JOIN
    RDMA_CM_EVENT_MULTICAST_ERROR
    RDMA_CM_EVENT_ADDR_CHANGE
    RDMA_CM_EVENT_TIMEWAIT_EXIT
    RDMA_PS_IPOIB
    RDMA_PS_TCP
    RDMA_PS_UDP
    RDMA_PS_IB
}
