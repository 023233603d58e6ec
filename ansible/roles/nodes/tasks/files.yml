---
# The folder keeps other users out. The files must stay readable for Marathon, which is not root.
- name: Make a folder for the nodes' files
  ansible.builtin.file:
    path: /etc/meslab/{{ meslab_project }}/files
    state: directory
    mode: "0700"

- name: Copy the modules and the files that flags name
  ansible.builtin.copy:
    src: "{{ item.value }}"
    dest: "{{ item.key }}"
    mode: "0644"
  loop: "{{ meslab_files | default({}) | dict2items }}"

- name: Write the secrets
  ansible.builtin.copy:
    content: "{{ meslab_secrets[item] | string }}"
    dest: "{{ item }}"
    mode: "0644"
  loop: "{{ meslab_secrets | default({}) | list }}"
  no_log: true
