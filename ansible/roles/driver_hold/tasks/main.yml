---
- name: Keep automatic updates from replacing NVIDIA's driver
  ansible.builtin.script: hold {{ meslab_project | quote }}
  register: driver_hold_result
  changed_when: "'changed' in driver_hold_result.stdout_lines"
  when: meslab_cards | default([]) | length > 0
