---
- name: Ask NVIDIA's driver for the GPUs
  ansible.builtin.command: sh -c 'nvidia-smi -q -x 2>&1'
  register: preflight_smi
  changed_when: false
  failed_when: false
  check_mode: false

- name: Check that NVIDIA's driver works
  ansible.builtin.assert:
    that: "'<nvidia_smi_log>' in preflight_smi.stdout"
    fail_msg: >-
      The agents need NVIDIA GPUs, but nvidia-smi says: {{ preflight_smi.stdout | trim | truncate(300) }}
      {{ 'The driver was updated since the host started. Reboot it.'
         if 'mismatch' in preflight_smi.stdout else 'Install the driver of NVIDIA, and reboot.' }}
    quiet: true

- name: Check that the GPUs and the driver are those of the inventory
  ansible.builtin.assert:
    that:
      - preflight_absent | length == 0
      - meslab_nvidia_driver | default(preflight_driver) | string == preflight_driver
    fail_msg: >-
      The inventory is for the GPUs {{ meslab_cards | join(', ') }} and the driver
      {{ meslab_nvidia_driver | default(preflight_driver) }}, but the host has the GPUs
      {{ preflight_uuids | join(', ') or '(none)' }} and the driver {{ preflight_driver }}.
      Render the inventory again.
    quiet: true
  vars:
    preflight_uuids: "{{ preflight_smi.stdout | regex_findall('<uuid>([^<]*)') }}"
    preflight_indices: "{{ range(preflight_uuids | length) | map('string') | list }}"
    preflight_absent: "{{ meslab_cards | map('string') | difference(preflight_uuids + preflight_indices) }}"
    preflight_versions: "{{ preflight_smi.stdout | regex_findall('<driver_version> *([0-9][0-9.]*)') }}"
    preflight_driver: "{{ preflight_versions[0] | default('unknown') }}"
