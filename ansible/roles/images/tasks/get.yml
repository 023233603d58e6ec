---
- name: Pull images
  ansible.builtin.command:
    argv: [docker, pull, --quiet, "{{ item }}"]
  loop: "{{ images_missing.stdout | regex_findall('(?m)^pull ([^\\s]+)') }}"
  changed_when: true

- name: Build the node image
  when: "'build' in images_missing.stdout_lines"
  vars:
    images_folder: /etc/meslab/{{ meslab_project }}/image
  block:
    # In one archive, since the module `copy` takes three round trips for each file.
    - name: Copy the node image's files
      ansible.builtin.command:
        argv: [sh, -ec, 'mkdir -p "$1"; base64 -d | tar -xzo -C "$1"; chmod -R u=rwX,go=rX "$1"', sh, "{{ images_folder }}"]
        stdin: "{{ lookup('ansible.builtin.pipe', images_pack) }}"
      changed_when: true
      vars:
        # The variable and the format keep macOS's extended attributes out.
        images_pack: >-
          COPYFILE_DISABLE=1 tar -czf - --format=ustar -C {{ (role_path ~ '/../../../compose') | quote }}
          Dockerfile scripts src | base64

    - name: Build the node image, which happens once
      ansible.builtin.command:
        argv: [docker, build, --force-rm, --tag, "{{ meslab_node_image }}", --build-arg, "BASE={{ meslab_base_image }}", "{{ images_folder }}"]
      changed_when: true
