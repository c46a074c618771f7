# frozen_string_literal: true

require 'rails'
require 'active_record/railtie'

module Shop
  # The least of Rails that has models and migrations.
  class Application < Rails::Application
    config.root = File.expand_path('..', __dir__)
    config.eager_load = false
    config.active_record.pluralize_table_names = false
  end
end
