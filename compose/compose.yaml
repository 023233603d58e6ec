# Written by `meslab render compose`. Start it with: docker compose up --detach
name: meslab-default
services:
  master:
    image: meslab-node:0f2796c3ea7722bd
    pull_policy: never
    command:
    - master
    - --hostname=master.localhost
    - --port=5050
    - --work_dir=/var/lib/meslab/master/work
    - --cluster=default
    - --filter_gpu_resources=false
    - --allocation_interval=50ms
    - --agent_ping_timeout=2secs
    - --max_agent_ping_timeouts=5
    hostname: master.localhost
    volumes:
    - master:/var/lib/meslab/master
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      MESLAB_GUARD_NAMES: localhost 127.0.0.1 *.localhost *.mesos host.docker.internal host.lima.internal
      MESLAB_GUARD_NODES: master.localhost:5050 agent-1.localhost:5051 agent-2.localhost:5052 marathon.localhost:8080
    init: true
    cgroup: private
    cap_drop:
    - ALL
    logging:
      driver: json-file
      options:
        max-size: 50m
        max-file: '2'
    build:
      context: .
      args:
        BASE: avhost/mesos-mini:v1.11.0-0.8.0
    networks:
      default:
        aliases:
        - master.localhost
    ports:
    - 127.0.0.1:5050:5050
  agent-1:
    image: meslab-node:0f2796c3ea7722bd
    pull_policy: never
    command:
    - agent
    - --hostname=agent-1.localhost
    - --port=5051
    - --work_dir=/var/lib/meslab/agent-1/work
    - --master=master.localhost:5050
    - --resources=cpus:2;mem:3584;gpus:2;ports:[31000-31099]
    - --attributes=gpu_mode:virtual
    - --runtime_dir=/var/lib/meslab/agent-1/run
    - --fetcher_cache_dir=/var/lib/meslab/agent-1/fetch
    - --docker_store_dir=/var/lib/meslab/agent-1/images
    - --systemd_enable_support=false
    - --isolation=filesystem/linux,docker/runtime,cgroups/cpu,cgroups/mem,cgroups/devices,gpu/nvidia
    - --image_providers=docker
    - --docker_registry=/var/lib/meslab/shared/images
    - --nvidia_gpu_devices=0,1
    - --containerizers=mesos,docker
    - --network_cni_config_dir=/run/meslab/cni
    - --network_cni_plugins_dir=/opt/meslab/cni
    - --docker=/opt/meslab/docker
    - --docker_socket=/run/meslab/docker.sock
    - --registration_backoff_factor=20ms
    - --gc_disk_headroom=0
    - --switch_user=false
    - --executor_registration_timeout=15mins
    hostname: agent-1.localhost
    volumes:
    - agent-1:/var/lib/meslab/agent-1
    - shared:/var/lib/meslab/shared
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      MESLAB_VIRTUAL_DEVICES: nvidiactl=998 nvidia-uvm=999 nvidia1000=1000 nvidia1001=1001
      MESLAB_MASTERS: master.localhost:5050
      MESLAB_GUARD_NAMES: localhost 127.0.0.1 *.localhost *.mesos host.docker.internal host.lima.internal
      MESLAB_GUARD_NODES: master.localhost:5050 agent-1.localhost:5051 agent-2.localhost:5052 marathon.localhost:8080
    init: true
    cgroup: private
    cap_add:
    - SYS_ADMIN
    - NET_ADMIN
    - SYS_PTRACE
    - IPC_LOCK
    security_opt:
    - apparmor=unconfined
    - label=disable
    - seccomp=./seccomp.json
    device_cgroup_rules:
    - c 195:998 rwm
    - c 195:999 rwm
    - c 195:1000 rwm
    - c 195:1001 rwm
    - c 4:0 rwm
    - c 4:1 rwm
    - c 10:200 rwm
    logging:
      driver: json-file
      options:
        max-size: 50m
        max-file: '2'
    depends_on:
    - master
    networks:
      default:
        aliases:
        - agent-1.localhost
    pids_limit: -1
    ports:
    - 127.0.0.1:5051:5051
    - 127.0.0.1:31000-31099:31000-31099
  agent-2:
    image: meslab-node:0f2796c3ea7722bd
    pull_policy: never
    command:
    - agent
    - --hostname=agent-2.localhost
    - --port=5052
    - --work_dir=/var/lib/meslab/agent-2/work
    - --master=master.localhost:5050
    - --resources=cpus:2;mem:3584;gpus:2;ports:[31100-31199]
    - --attributes=gpu_mode:virtual
    - --runtime_dir=/var/lib/meslab/agent-2/run
    - --fetcher_cache_dir=/var/lib/meslab/agent-2/fetch
    - --docker_store_dir=/var/lib/meslab/agent-2/images
    - --systemd_enable_support=false
    - --isolation=filesystem/linux,docker/runtime,cgroups/cpu,cgroups/mem,cgroups/devices,gpu/nvidia
    - --image_providers=docker
    - --docker_registry=/var/lib/meslab/shared/images
    - --nvidia_gpu_devices=0,1
    - --containerizers=mesos,docker
    - --network_cni_config_dir=/run/meslab/cni
    - --network_cni_plugins_dir=/opt/meslab/cni
    - --docker=/opt/meslab/docker
    - --docker_socket=/run/meslab/docker.sock
    - --registration_backoff_factor=20ms
    - --gc_disk_headroom=0
    - --switch_user=false
    - --executor_registration_timeout=15mins
    hostname: agent-2.localhost
    volumes:
    - agent-2:/var/lib/meslab/agent-2
    - shared:/var/lib/meslab/shared
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      MESLAB_VIRTUAL_DEVICES: nvidiactl=998 nvidia-uvm=999 nvidia1002=1002 nvidia1003=1003
      MESLAB_MASTERS: master.localhost:5050
      MESLAB_GUARD_NAMES: localhost 127.0.0.1 *.localhost *.mesos host.docker.internal host.lima.internal
      MESLAB_GUARD_NODES: master.localhost:5050 agent-1.localhost:5051 agent-2.localhost:5052 marathon.localhost:8080
    init: true
    cgroup: private
    cap_add:
    - SYS_ADMIN
    - NET_ADMIN
    - SYS_PTRACE
    - IPC_LOCK
    security_opt:
    - apparmor=unconfined
    - label=disable
    - seccomp=./seccomp.json
    device_cgroup_rules:
    - c 195:998 rwm
    - c 195:999 rwm
    - c 195:1002 rwm
    - c 195:1003 rwm
    - c 4:0 rwm
    - c 4:1 rwm
    - c 10:200 rwm
    logging:
      driver: json-file
      options:
        max-size: 50m
        max-file: '2'
    depends_on:
    - master
    networks:
      default:
        aliases:
        - agent-2.localhost
    pids_limit: -1
    ports:
    - 127.0.0.1:5052:5052
    - 127.0.0.1:31100-31199:31100-31199
  zookeeper:
    image: meslab-node:0f2796c3ea7722bd
    pull_policy: never
    command:
    - zookeeper
    - clientPort=5054
    - dataDir=/var/lib/meslab/zookeeper
    - tickTime=2000
    - maxClientCnxns=0
    - admin.enableServer=false
    hostname: zookeeper.localhost
    volumes:
    - zookeeper:/var/lib/meslab/zookeeper
    - guard:/opt/meslab/guard
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      SERVER_JVMFLAGS: -Xmx256m -XX:+UseSerialGC -XX:TieredStopAtLevel=1
      JMXDISABLE: 'true'
    init: true
    cgroup: private
    cap_drop:
    - ALL
    logging:
      driver: json-file
      options:
        max-size: 50m
        max-file: '2'
    networks:
      default:
        aliases:
        - zookeeper.localhost
    ports:
    - 127.0.0.1:5054:5054
  marathon:
    image: mesosphere/marathon:v1.11.24
    platform: linux/amd64
    command:
    - --hostname
    - marathon.localhost
    - --http_port
    - '8080'
    - --master
    - master.localhost:5050
    - --zk
    - zk://zookeeper.localhost:5054/marathon
    - --enable_features
    - gpu_resources
    - --gpu_scheduling_behavior
    - unrestricted
    - --mesos_user
    - root
    - --min_revive_offers_interval
    - '100'
    - --decline_offer_duration
    - '3000'
    - --launch_tokens
    - '1000'
    - --zk_connection_timeout
    - '60000'
    - --default_network_name
    - meslab
    - --mesos_role
    - marathon
    - --mesos_authentication_principal
    - marathon
    hostname: marathon.localhost
    volumes:
    - guard:/opt/meslab/guard
    environment:
      NVIDIA_VISIBLE_DEVICES: void
      JAVA_OPTS: -Xmx768m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xverify:none -XX:MetaspaceSize=128m
      MESLAB_GUARD_NAMES: localhost 127.0.0.1 *.localhost *.mesos host.docker.internal host.lima.internal
      MESLAB_GUARD_NODES: master.localhost:5050 agent-1.localhost:5051 agent-2.localhost:5052 marathon.localhost:8080
      LD_PRELOAD: /opt/meslab/guard/amd64.so
    restart: on-failure
    ulimits:
      nofile: 4096
    init: true
    cgroup: private
    cap_drop:
    - ALL
    logging:
      driver: json-file
      options:
        max-size: 50m
        max-file: '2'
    depends_on:
    - master
    - zookeeper
    networks:
      default:
        aliases:
        - marathon.localhost
    ports:
    - 127.0.0.1:8080:8080
volumes:
  master: {}
  agent-1: {}
  shared: {}
  agent-2: {}
  zookeeper: {}
  guard: {}
